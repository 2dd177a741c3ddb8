// The user and group ids of a job with sudo: a user namespace in which root is nobody to the host.
#pragma once

#include "agent/sandbox/user.hpp"

namespace gpu_runner {

constexpr uid_t sudo_range_size = 65'536;

// No other job on the machine has these ids while this lives.
struct IdRange {
  // The host's number for the job's root, as a user and as a group.
  uid_t root = 0;
  Fd user_namespace;
  Fd lock;
};

// The ids of `user` stay as they are, so its files, caches and devices are its own as in any job.
[[nodiscard]] Result<IdRange> lease_id_range(const AgentSpec& spec, const User& user);

// Gives up the host's root for good. Setuid programs lead to the root of the range.
[[nodiscard]] Result<> become_within(const IdRange& range, const User& user);

}  // namespace gpu_runner
