// A job's cgroups, in version 1, version 2 or both.
//
//   NAME/agent       the supervisor, which the job's limits leave alone (version 2 only)
//   NAME/job         has the limits and the device filter
//   NAME/job/steps   the sandbox's processes (version 2 only; in version 1 they are in job)
//   NAME/job/engine  the container engine, which may make cgroups below it
#pragma once

#include <chrono>
#include <string>
#include <string_view>
#include <vector>

#include "agent/contract/spec.hpp"
#include "support/files.hpp"

namespace gpu_runner {

class JobCgroup {
 public:
  // No cgroup: all folders are empty.
  JobCgroup() = default;
  // One that was made earlier, maybe by another process, from its folder().
  explicit JobCgroup(fs::path folder) : folder_(std::move(folder)) {}

  // Applies `resources`, and notes in `sandbox` where the job goes and what is not enforced.
  [[nodiscard]] static Result<JobCgroup> create(std::string_view name,
                                                const JobResources& resources,
                                                SandboxSpec& sandbox);

  [[nodiscard]] const fs::path& folder() const { return folder_; }
  // That one and its counterparts in the other hierarchies, as far as they exist.
  [[nodiscard]] std::vector<fs::path> folders() const;
  // Empty without version 2.
  [[nodiscard]] fs::path for_agent() const;

  // Whether every process, in containers too, has gone within `limit`. Blocks.
  [[nodiscard]] bool kill_all(std::chrono::seconds limit) const;
  // For empty cgroups. Takes those that an engine has added below with it.
  [[nodiscard]] Result<> remove() const;

 private:
  fs::path folder_;
};

}  // namespace gpu_runner
