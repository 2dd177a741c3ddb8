// The user ids of jobs: taking one, becoming it, and what it owns.
#pragma once

#include <sys/types.h>

#include "agent/contract/spec.hpp"

namespace gpu_runner {

struct User {
  uid_t uid = 0;
  gid_t gid = 0;
  std::vector<gid_t> groups;
};

// A user id that no other job on the machine has while this lives.
struct UserLease {
  User user;
  Fd lock;
};

// Nothing if a job on this machine has the id.
[[nodiscard]] Result<std::optional<Fd>> try_lock_id(uid_t id);

[[nodiscard]] Result<UserLease> lease_user(const SandboxSpec& sandbox);
[[nodiscard]] User store_user(const SandboxSpec& sandbox);

// Gives up root for good: no capability remains, and no setuid program brings one back.
[[nodiscard]] Result<> become(const User& user);

// The last part of becoming a job's user: new keyrings, and no access for that user's programs.
void shield_process();

// Gives up all other capabilities.
[[nodiscard]] bool keep_capability(int capability);

// The host's /etc/passwd and /etc/group with the job's user in place of any of the same name.
[[nodiscard]] std::string passwd_with(const User& user, std::string_view host_passwd);
[[nodiscard]] std::string group_with(const User& user, std::string_view host_group);

// Makes a folder that lasts between jobs and belongs to `owner`. If it has another owner, because
// the sandbox's settings have changed, its content is of no use and is dropped.
[[nodiscard]] Result<> provide_folder(const fs::path& folder, const User& owner, mode_t mode);

// Removes a tree that a job wrote, once the job has ended; as far as possible with the job's
// rights.
[[nodiscard]] Result<> remove_job_tree(const fs::path& tree);

}  // namespace gpu_runner
