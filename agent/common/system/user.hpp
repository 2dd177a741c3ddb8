// Giving up root, and folders that belong to another user.
#pragma once

#include <sys/types.h>

#include <optional>
#include <vector>

#include "support/files.hpp"

namespace gpu_runner {

// Of the ids of a job with sudo or containers, and of stored images.
constexpr uid_t id_range_size = 1 << 20;

struct User {
  uid_t uid = 0;
  gid_t gid = 0;
  std::vector<gid_t> groups;
};

// Gives up root for good: no capability remains, and no setuid program brings one back.
[[nodiscard]] Result<> become(const User& user);

// The last part of becoming a job's user: new keyrings, and no access for that user's programs.
void shield_process();

// Gives up all other capabilities.
[[nodiscard]] bool keep_capability(std::optional<int> capability);
[[nodiscard]] Result<> drop_capabilities();

// Makes a folder that lasts between jobs and belongs to `owner`. If it has another owner, because
// the sandbox's settings have changed, its content is of no use and is dropped.
[[nodiscard]] Result<> provide_folder(const fs::path& folder, const User& owner, mode_t mode);

}  // namespace gpu_runner
