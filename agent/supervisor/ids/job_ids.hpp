// The user and group ids of a job with sudo or containers, whose root is nobody to the host.
#pragma once

#include <functional>

#include "agent/common/system/user.hpp"

namespace gpu_runner {

constexpr uid_t id_range_size = 1 << 20;

// No other job on the machine has these ids while this lives.
struct IdRange {
  // The host's number for the job's root, as a user and as a group.
  uid_t root = 0;
  Fd user_namespace;
  std::vector<Fd> locks;
};

// Without a namespace. The first range from sandbox.first_sudo_uid on is that of stored images.
[[nodiscard]] Result<IdRange> lease_ids(const HostSpec& spec);

// What is used in a namespace, such as inotify watches, counts against the user who made it. That
// must not be root, whose share the host needs.
[[nodiscard]] Result<Fd> make_namespace_as(uid_t owner, const std::function<Result<Fd>()>& make);

// The ids of `user` stay as they are, so its files, caches and devices are its own as in any job.
[[nodiscard]] Result<IdRange> lease_id_range(const HostSpec& spec, const User& user);

// Gives up the host's root for good. Setuid programs lead to the root of the range.
[[nodiscard]] Result<> become_within(const IdRange& range, const User& user);

}  // namespace gpu_runner
