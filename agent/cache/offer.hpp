// Decides which of a job's caches and artifacts the node serves, and tells its actions so.
#pragma once

#include <vector>

#include "agent/process/side_service.hpp"
#include "agent/sandbox/sandbox.hpp"

namespace gpu_runner::actions_cache {

// Adds the service to `services`, unless the forge can be left to do everything.
[[nodiscard]] Result<> offer(AgentSpec& spec, const Sandbox& sandbox,
                             std::vector<SideService>& services);

}  // namespace gpu_runner::actions_cache
