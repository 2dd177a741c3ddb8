// Waits for a job's processes to be gone. That takes for ever if one is stuck in a driver.
#pragma once

#include "agent/process/launch.hpp"
#include "agent/sandbox/cgroup.hpp"
#include "agent/sandbox/usage.hpp"
#include "protocol/async/task.hpp"

namespace gpu_runner {

struct AgentExit {
  // As wait_for_child() gives it. Only the agent's parent learns it.
  std::optional<int> status;
  // The memory is that of the largest process.
  JobUsage usage;
};

// Reaps it, and closes its descriptor.
Task<AgentExit> wait_for_agent(AgentHandle& agent);

// Kills what is left there, such as containers.
Task<> empty_cgroup(const JobCgroup& cgroup);

}  // namespace gpu_runner
