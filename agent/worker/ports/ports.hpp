// Brings chosen ports of the host's loopback to the loopback of a private network.
#pragma once

#include "agent/supervisor/helpers/side_service.hpp"
#include "agent/supervisor/sandbox/sandbox.hpp"

namespace gpu_runner {

// One service for each of PoolFeatures::host_ports. Call it before any other service takes a port.
[[nodiscard]] Result<std::vector<SideService>> forward_host_ports(const HostSpec& spec,
                                                                  const Sandbox& sandbox);

}  // namespace gpu_runner
