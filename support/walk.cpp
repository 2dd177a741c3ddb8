#include "support/walk.hpp"

#include <fcntl.h>

#include <algorithm>
#include <cmath>

#include "support/files.hpp"

namespace gpu_runner {
namespace {

// Bounds the stack and the open descriptors.
constexpr int deepest_walk = 128;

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
    if (S_ISDIR(found.status.st_mode) && found.status.st_dev == own.st_dev &&
        depth < deepest_walk) {
      walk_folder(descriptor, found.name, path / child, depth + 1, visit);
    }
  }
}

}  // namespace

DiskAmount FoundFile::size() const {
  return {.bytes = status.st_blocks * S_BLKSIZE, .inodes = 1};
}

std::time_t FoundFile::last_use() const {
  return std::min(status.st_mtime, status.st_ctime);
}

void walk_tree(const fs::path& root, const std::function<void(const FoundFile&)>& visit) {
  walk_folder(AT_FDCWD, root.c_str(), root, 0, visit);
}

DiskAmount tree_size(const fs::path& root, const std::function<bool(const FoundFile&)>& counts) {
  double bytes = 0;
  double inodes = 0;
  walk_tree(root, [&](const FoundFile& file) {
    if (counts && !counts(file)) return;
    const auto names =
        S_ISDIR(file.status.st_mode) ? 1 : std::max<nlink_t>(file.status.st_nlink, 1);
    const double part = 1 / static_cast<double>(names);
    bytes += part * static_cast<double>(file.size().bytes);
    inodes += part;
  });
  return {std::llround(bytes), std::llround(inodes)};
}

}  // namespace gpu_runner
