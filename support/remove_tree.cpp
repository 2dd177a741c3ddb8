// remove_tree() of files.hpp. It works through descriptors, because the tree may come from a job:
// deeper than any path can name, without permissions, and full of links.
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "support/crypto.hpp"
#include "support/files.hpp"
#include "support/folder_access.hpp"

namespace gpu_runner {
namespace {

// Folders below this depth are moved to the top and removed in a later pass, which bounds both
// the stack and the open descriptors.
constexpr int deepest = 64;

std::vector<std::string> entries_of(int folder) {
  std::vector<std::string> names;
  FolderReader reader(folder, ".");
  while (const char* name = reader.next()) {
    names.emplace_back(name);
  }
  return names;
}

Result<Fd> open_for_removal(int parent, const char* name) {
  constexpr int flags = O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC;
  Fd folder(::openat(parent, name, flags));
  if (!folder && errno == EACCES && ::fchmodat(parent, name, 0700, AT_SYMLINK_NOFOLLOW) == 0) {
    folder.reset(::openat(parent, name, flags));
  }
  if (!folder) return fail_errno("cannot open '{}'", name);
  ::fchmod(folder.get(), 0700);
  return folder;
}

Result<> remove_entry(int top, int parent, const char* name, int depth) {
  if (::unlinkat(parent, name, 0) == 0 || errno == ENOENT) return {};
  if (errno != EISDIR) return fail_errno("cannot remove '{}'", name);
  TRY_ASSIGN(const Fd folder, open_for_removal(parent, name));
  if (depth >= deepest) {
    if (::renameat(parent, name, top, random_hex(8).c_str()) == 0) return {};
    return fail_errno("cannot move '{}'", name);
  }
  for (const auto& child : entries_of(folder.get())) {
    TRY(remove_entry(top, folder.get(), child.c_str(), depth + 1));
  }
  if (::unlinkat(parent, name, AT_REMOVEDIR) != 0) return fail_errno("cannot remove '{}'", name);
  return {};
}

}  // namespace

Result<> empty_folder(int parent, const fs::path& path) {
  TRY_ASSIGN(const Fd top, open_for_removal(parent, path.c_str()));
  for (auto names = entries_of(top.get()); !names.empty(); names = entries_of(top.get())) {
    for (const auto& name : names) {
      TRY(remove_entry(top.get(), top.get(), name.c_str(), 0));
    }
  }
  return {};
}

Result<> remove_tree(const fs::path& path) {
  if (::unlink(path.c_str()) == 0 || errno == ENOENT) return {};
  const auto emptied = empty_folder(AT_FDCWD, path);
  if (!emptied) return fail("cannot remove {}: {}", path.string(), emptied.error().message);
  if (::rmdir(path.c_str()) != 0) return fail_errno("cannot remove {}", path.string());
  return {};
}

}  // namespace gpu_runner
