// A job's socket to its container engine. The worker and `docker` in a step are both its clients.
//
// In a sandbox the engine is the job's own, and can hand out only what the job has. Without one it
// is the host's.
#pragma once

#include "agent/process/side_service.hpp"
#include "agent/sandbox/sandbox.hpp"

namespace gpu_runner::engine {

// Unless the node has no engine, it adds a service, and sets spec.engine_socket and the steps'
// DOCKER_HOST. The arguments must outlive the service.
[[nodiscard]] Result<> offer(AgentSpec& spec, const JobPaths& paths, const Sandbox& sandbox,
                             std::vector<SideService>& services);

[[nodiscard]] fs::path socket_on_host(const AgentSpec& spec);
// Where a sandbox shows it.
[[nodiscard]] std::vector<fs::path> socket_places(const AgentSpec& spec);

}  // namespace gpu_runner::engine
