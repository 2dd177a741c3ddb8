#include "daemon/disk/walk.hpp"

#include <fcntl.h>

#include <algorithm>

#include "support/folder_access.hpp"

namespace gpu_runner {
namespace {

// Bounds the stack and the open descriptors.
constexpr int deepest = 128;

void walk_folder(int parent, const char* name, const fs::path& path, int depth,
                 const std::function<void(const FoundFile&)>& visit) {
  FolderReader reader(parent, name, O_NOFOLLOW);
  const int descriptor = reader.fd();
  struct stat own{};
  if (::fstat(descriptor, &own) != 0) return;
  while (const char* child = reader.next()) {
    FoundFile found{descriptor, path, child};
    if (::fstatat(descriptor, found.name, &found.status, AT_SYMLINK_NOFOLLOW) != 0) continue;
    visit(found);
    if (S_ISDIR(found.status.st_mode) && found.status.st_dev == own.st_dev && depth < deepest) {
      walk_folder(descriptor, found.name, path / child, depth + 1, visit);
    }
  }
}

}  // namespace

std::uint64_t FoundFile::bytes() const {
  constexpr std::uint64_t block = 512;
  return static_cast<std::uint64_t>(status.st_blocks) * block;
}

std::time_t FoundFile::last_use() const {
  return std::min(status.st_mtime, status.st_ctime);
}

void walk_tree(const fs::path& root, const std::function<void(const FoundFile&)>& visit) {
  walk_folder(AT_FDCWD, root.c_str(), root, 0, visit);
}

std::uint64_t tree_bytes(const fs::path& root) {
  std::uint64_t bytes = 0;
  walk_tree(root, [&](const FoundFile& file) { bytes += file.bytes(); });
  return bytes;
}

}  // namespace gpu_runner
