// Puts a job's limits on its cgroups, in whichever hierarchy has each controller.
#pragma once

#include <string>
#include <vector>

#include "agent/contract/spec.hpp"
#include "agent/supervisor/cgroup/hierarchy.hpp"

namespace gpu_runner::cgroups {

struct Member {
  Hierarchy hierarchy;
  fs::path folder;
};

struct AppliedLimits {
  bool limits_processes = false;
  // What is not enforced, and why.
  std::vector<std::string> gaps;
};

// `members` is the same cgroup in each hierarchy, without children so far.
[[nodiscard]] AppliedLimits apply_limits(const std::vector<Member>& members,
                                         const JobResources& resources);

}  // namespace gpu_runner::cgroups
