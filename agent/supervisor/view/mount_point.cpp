#include "agent/supervisor/view/mount_point.hpp"

#include <fcntl.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <climits>

#include "agent/contract/paths.hpp"

namespace gpu_runner {
namespace {

// Whether what is made in this folder ends with the job.
Result<bool> is_the_sandboxes(const fs::path& folder) {
  TRY_ASSIGN(const auto table, read_mount_table());
  const auto mount = std::ranges::find(table, mount_id_of(folder).value_or(0), &MountEntry::id);
  if (mount == table.end() || mount->read_only) return false;
  return mount->source == sandbox_mount_source || mount->point == sandbox_home ||
         mount->point == "/tmp" || mount->point == "/var/tmp";
}

// An entry of the host's folder, and its namesake in the folder that stands in for that.
struct Entry {
  int original;
  int stand_in;
  const char* name;
};

bool copy_link(const Entry& entry) {
  std::array<char, PATH_MAX + 1> text{};
  return ::readlinkat(entry.original, entry.name, text.data(), PATH_MAX) >= 0 &&
         ::symlinkat(text.data(), entry.stand_in, entry.name) == 0;
}

bool copy_file(const Entry& entry, const struct stat& status) {
  const Fd from(::openat(entry.original, entry.name, O_RDONLY | O_NOFOLLOW | O_CLOEXEC));
  const Fd to(::openat(entry.stand_in, entry.name, O_WRONLY | O_CREAT | O_CLOEXEC, 0));
  const auto content = read_all(from.get(), 64 * mib);
  return content && write_all(to.get(), *content) &&
         ::fchown(to.get(), status.st_uid, status.st_gid) == 0 &&
         ::fchmod(to.get(), status.st_mode & ACCESSPERMS) == 0;
}

bool bind_entry(const Entry& entry, const struct stat& status) {
  constexpr unsigned flags =
      OPEN_TREE_CLONE | OPEN_TREE_CLOEXEC | AT_RECURSIVE | AT_SYMLINK_NOFOLLOW | AT_NO_AUTOMOUNT;
  const Fd tree(::open_tree(entry.original, entry.name, flags));
  const int made = S_ISDIR(status.st_mode) ? ::mkdirat(entry.stand_in, entry.name, 0755)
                                           : ::mknodat(entry.stand_in, entry.name, S_IFREG, 0);
  return tree && made == 0 &&
         ::move_mount(tree.get(), "", entry.stand_in, entry.name, MOVE_MOUNT_F_EMPTY_PATH) == 0;
}

bool repeat_entry(const Entry& entry, const fs::path& folder) {
  struct stat status{};
  constexpr int flags = AT_SYMLINK_NOFOLLOW | AT_NO_AUTOMOUNT;
  // It has gone meanwhile, or is a mount that does not even answer root.
  if (::fstatat(entry.original, entry.name, &status, flags) != 0) return true;
  if (S_ISLNK(status.st_mode)) return copy_link(entry);
  // The host replaces these files by renaming, and a mount of the old one would show as deleted.
  const bool copied =
      folder == "/etc" && S_ISREG(status.st_mode) && (status.st_mode & S_IROTH) != 0;
  return copied ? copy_file(entry, status) : bind_entry(entry, status);
}

Result<> stand_in_for(const fs::path& folder) {
  TRY_ASSIGN(const Fd original, open_file(folder, O_RDONLY | O_DIRECTORY));
  struct stat status{};
  if (::fstat(original.get(), &status) != 0) return fail_errno("cannot read {}", folder.string());
  const auto names = list_folder(folder);
  TRY_ASSIGN(const auto memory, DetachedMount::in_memory(status.st_mode & ALLPERMS));
  if (::fchownat(memory.root(), "", status.st_uid, status.st_gid, AT_EMPTY_PATH) != 0) {
    return fail_errno("cannot stand in for {}", folder.string());
  }
  TRY(memory.attach(folder));
  for (const auto& name : names) {
    if (repeat_entry({original.get(), memory.root(), name.c_str()}, folder)) continue;
    return fail_errno("cannot show {} in the sandbox", (folder / name).string());
  }
  return folder == "/" ? memory.become_root() : Result<>();
}

Result<> make_like_parent(const fs::path& folder) {
  if (path_exists(folder)) return {};
  TRY(make_like_parent(folder.parent_path()));
  TRY(make_folders(folder));
  struct stat parent{};
  if (::stat(folder.parent_path().c_str(), &parent) == 0 &&
      ::chown(folder.c_str(), parent.st_uid, parent.st_gid) == 0) {
    return {};
  }
  return fail_errno("cannot create the folder {}", folder.string());
}

}  // namespace

Result<> cover_file(const fs::path& file, std::string_view content, mode_t mode) {
  const fs::path copy = fs::path(sandbox_provided) / file.filename();
  TRY(write_file(copy, content, mode));
  TRY_ASSIGN(const auto mount, DetachedMount::of(copy, MountAccess::read_only));
  return attach_anywhere(mount, file);
}

Result<> attach_anywhere(const DetachedMount& mount, const fs::path& target) {
  if (path_exists(target)) return mount.attach(target);
  fs::path nearest = target;
  while (!path_exists(nearest)) {
    nearest = nearest.parent_path();
  }
  std::error_code error;
  nearest = fs::canonical(nearest, error);
  if (!is_folder(nearest)) {
    return fail("cannot mount on {}: {} is no folder", target.string(), nearest.string());
  }
  TRY_ASSIGN(const bool own, is_the_sandboxes(nearest));
  if (!own) TRY(stand_in_for(nearest));
  TRY(make_like_parent(target.parent_path()));
  return mount.attach(target);
}

}  // namespace gpu_runner
