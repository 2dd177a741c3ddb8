#include "agent/sandbox/mounts.hpp"

#include <fcntl.h>
#include <sched.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <unistd.h>

#include <csignal>

#include "agent/sandbox/fork.hpp"

namespace gpu_runner {
namespace {

bool set_attributes(const Fd& tree, mount_attr attributes) {
  return ::mount_setattr(tree.get(), "", AT_EMPTY_PATH | AT_RECURSIVE, &attributes,
                         sizeof attributes) == 0;
}

Result<> make_mount_point(const Fd& tree, const fs::path& target) {
  if (path_exists(target)) return {};
  struct stat source{};
  if (::fstat(tree.get(), &source) == 0 && S_ISDIR(source.st_mode)) return make_folders(target);
  TRY(make_folders(target.parent_path()));
  return write_file(target, "");
}

}  // namespace

Result<DetachedMount> DetachedMount::of(const fs::path& source, MountAccess access) {
  Fd tree(
      ::open_tree(AT_FDCWD, source.c_str(), OPEN_TREE_CLONE | OPEN_TREE_CLOEXEC | AT_RECURSIVE));
  mount_attr attributes{.attr_set = MOUNT_ATTR_NOSUID | MOUNT_ATTR_NODEV,
                        .propagation = MS_PRIVATE};
  if (access == MountAccess::read_only) attributes.attr_set |= MOUNT_ATTR_RDONLY;
  if (!tree || !set_attributes(tree, attributes)) {
    return fail_errno("cannot show {} in the sandbox", source.string());
  }
  return DetachedMount(std::move(tree));
}

bool DetachedMount::map_owner(const Fd& mapping) {
  const auto descriptor = static_cast<std::uint64_t>(mapping.get());
  return mapping && set_attributes(tree_, {.attr_set = MOUNT_ATTR_IDMAP, .userns_fd = descriptor});
}

Result<> DetachedMount::attach(const fs::path& target) const {
  TRY(make_mount_point(tree_, target));
  constexpr unsigned flags = MOVE_MOUNT_F_EMPTY_PATH | MOVE_MOUNT_T_SYMLINKS;
  if (::move_mount(tree_.get(), "", AT_FDCWD, target.c_str(), flags) != 0) {
    return fail_errno("cannot mount on {}", target.string());
  }
  return {};
}

// The kernel takes a mapping only as a user namespace, and a namespace needs a process to make it.
Fd make_owner_mapping(const User& stored, const User& shown) {
  const auto holder = fork_to(::pause, {}, CLONE_NEWUSER);
  if (!holder) return {};
  const fs::path process = fmt::format("/proc/{}", *holder);
  Fd mapping;
  if (write_file(process / "uid_map", fmt::format("{} {} 1", stored.uid, shown.uid)) &&
      write_file(process / "gid_map", fmt::format("{} {} 1", stored.gid, shown.gid))) {
    mapping = open_file(process / "ns/user", O_RDONLY).value_or(Fd());
  }
  ::kill(*holder, SIGKILL);
  wait_for_child(*holder);
  return mapping;
}

Result<> stop_propagation() {
  if (::mount(nullptr, "/", nullptr, MS_REC | MS_SLAVE, nullptr) == 0) return {};
  return fail_errno("cannot separate the sandbox's mounts from the host's");
}

Result<> mount_new(const char* type, const fs::path& target, const char* options) {
  if (::mount(type, target.c_str(), type, MS_NOSUID | MS_NODEV, options) == 0) return {};
  return fail_errno("cannot mount a {} on {}", type, target.string());
}

}  // namespace gpu_runner
