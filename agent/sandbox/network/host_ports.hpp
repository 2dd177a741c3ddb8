// Brings chosen ports of the host's loopback to the loopback of a private network.
#pragma once

#include "agent/process/side_service.hpp"
#include "agent/sandbox/sandbox.hpp"

namespace gpu_runner {

// One service for each of the pool's host_ports, and for a forge, proxy or ccache storage on the
// host's loopback. None if the job shares the host's network. Call it before any other service
// takes a port.
[[nodiscard]] Result<std::vector<SideService>> forward_host_ports(const AgentSpec& spec,
                                                                  const Sandbox& sandbox);

[[nodiscard]] bool is_host_port(const AgentSpec& spec, int port);

}  // namespace gpu_runner
