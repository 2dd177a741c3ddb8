// Offers a job the service for caches and artifacts.
#pragma once

#include <vector>

#include "agent/supervisor/helpers/side_service.hpp"
#include "agent/supervisor/sandbox/sandbox.hpp"

namespace gpu_runner::actions_cache {

// Adds the service to `services`, and gives its port. That is 0 if the job needs none.
[[nodiscard]] Result<int> offer(const HostSpec& spec, const Sandbox& sandbox,
                                std::vector<SideService>& services);

}  // namespace gpu_runner::actions_cache
