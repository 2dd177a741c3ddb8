// A job's cgroups, made below the runner's own in the version 2 hierarchy.
#pragma once

#include <chrono>
#include <string_view>

#include "support/files.hpp"

namespace gpu_runner {

class JobCgroup {
 public:
  // No cgroup: both folders are empty.
  JobCgroup() = default;
  // One that was made earlier, maybe by another process.
  explicit JobCgroup(fs::path folder) : folder_(std::move(folder)) {}

  [[nodiscard]] static Result<JobCgroup> create(std::string_view name);

  [[nodiscard]] const fs::path& folder() const { return folder_; }
  // The agent is apart from the job, so that limits on the job leave it alone.
  [[nodiscard]] fs::path for_agent() const { return child("agent"); }
  [[nodiscard]] fs::path for_job() const { return child("job"); }

  // Whether every process has gone within `limit`. Blocks.
  [[nodiscard]] bool kill_all(std::chrono::seconds limit) const;
  // For empty cgroups.
  [[nodiscard]] Result<> remove() const;

 private:
  [[nodiscard]] fs::path child(std::string_view name) const {
    return folder_.empty() ? fs::path() : folder_ / name;
  }

  fs::path folder_;
};

}  // namespace gpu_runner
