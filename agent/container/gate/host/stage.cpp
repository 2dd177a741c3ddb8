#include "agent/container/gate/host/stage.hpp"

#include <fcntl.h>
#include <sys/mount.h>
#include <unistd.h>

#include <algorithm>

#include "agent/sandbox/mounts.hpp"

namespace gpu_runner::gate {
namespace {

// They count against the host's limit on mounts.
constexpr int most_places = 1024;

// Every other id stays itself, so that a container's root can still chown.
std::string swapping_map(std::uint32_t one, std::uint32_t other) {
  const auto [low, high] = std::minmax(one, other);
  std::string map = fmt::format("{} {} 1\n", low, high);
  if (low != high) map += fmt::format("{} {} 1\n", high, low);
  const auto keep = [&](std::int64_t first, std::int64_t end) {
    if (first < end) map += fmt::format("{0} {0} {1}\n", first, end - first);
  };
  keep(0, low);
  keep(std::int64_t{low} + 1, high);
  keep(std::int64_t{high} + 1, UINT32_MAX);
  return map;
}

bool set_attributes(const Fd& tree, unsigned flags, mount_attr attributes) {
  return ::mount_setattr(tree.get(), "", AT_EMPTY_PATH | flags, &attributes, sizeof attributes) ==
         0;
}

}  // namespace

Result<fs::path> Stage::reserve(const BindSource& source) {
  if (!source.tree) return source.path;
  const std::scoped_lock lock(mutex_);
  if (in_use_ >= most_places) {
    return bad_input("this job's containers have {} mounts; remove some containers", in_use_);
  }
  // On a file system of their own, an engine that does not see the runner's mounts finds no place
  // at all, and not an empty one.
  if (reserved_ == 0) {
    TRY(make_folders(folder_, 0700));
    TRY(mount_new("tmpfs", folder_, "mode=700"));
  }
  fs::path place = folder_ / std::to_string(++reserved_);
  TRY(source.is_folder ? make_folders(place) : write_file(place, ""));
  ++in_use_;
  return place;
}

Result<> Stage::show(const BindSource& source, const fs::path& place, const User& user) {
  if (!source.tree) return {};
  // As a slave it gets what is mounted into the job later, and sends nothing back.
  mount_attr attributes{.attr_set = MOUNT_ATTR_NOSUID | MOUNT_ATTR_NODEV, .propagation = MS_SLAVE};
  if (source.read_only) attributes.attr_set |= MOUNT_ATTR_RDONLY;
  if (!set_attributes(source.tree, AT_RECURSIVE, attributes)) {
    return fail_errno("cannot prepare {} for a container", source.path.string());
  }
  if (source.owner) {
    const auto swap = static_cast<std::uint64_t>(mapping_for(source, user).get());
    const mount_attr mapped{.attr_set = MOUNT_ATTR_IDMAP, .userns_fd = swap};
    // One mount below it that cannot be mapped spoils the first try.
    if (!set_attributes(source.tree, AT_RECURSIVE, mapped)) set_attributes(source.tree, 0, mapped);
  }
  if (::move_mount(source.tree.get(), "", AT_FDCWD, place.c_str(), MOVE_MOUNT_F_EMPTY_PATH) != 0) {
    return fail_errno("cannot mount {} for a container", source.path.string());
  }
  return {};
}

void Stage::release(const fs::path& place) {
  if (place.parent_path() != folder_) return;
  ::umount2(place.c_str(), MNT_DETACH | UMOUNT_NOFOLLOW);
  std::error_code ignored;
  fs::remove(place, ignored);
  const std::scoped_lock lock(mutex_);
  --in_use_;
}

const Fd& Stage::mapping_for(const BindSource& source, const User& user) {
  const auto map = [&](std::uint32_t stored, std::uint32_t shown) {
    return source.only_as_owner ? fmt::format("{} {} 1", stored, shown)
                                : swapping_map(stored, shown);
  };
  const User owner = source.owner.value_or(user);
  const std::string uids = map(owner.uid, user.uid);
  const std::string gids = map(owner.gid, user.gid);
  const std::scoped_lock lock(mutex_);
  Fd& mapping = mappings_[uids + "/" + gids];
  if (!mapping) mapping = make_user_namespace(uids, gids).value_or(Fd());
  return mapping;
}

Result<> Stage::clear(const fs::path& folder) {
  ::umount2(folder.c_str(), MNT_DETACH | UMOUNT_NOFOLLOW);
  // This also takes the mounts out of every namespace that has a copy of them.
  if (::rmdir(folder.c_str()) == 0 || errno == ENOENT) return {};
  return fail_errno("cannot remove the mounts of a job's containers at {}", folder.string());
}

}  // namespace gpu_runner::gate
