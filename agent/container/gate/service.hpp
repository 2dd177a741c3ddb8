// The gate: a job's own socket to the container engine, and the one place where the pool's policy
// is enforced. The worker and `docker` in a step are both its clients.
#pragma once

#include <optional>

#include "agent/process/side_service.hpp"
#include "agent/sandbox/paths.hpp"
#include "agent/sandbox/user.hpp"

namespace gpu_runner::gate {

// Nothing if the node has no engine. Else it sets spec.engine_socket and the steps' DOCKER_HOST.
// The arguments must outlive the service.
[[nodiscard]] Result<std::optional<SideService>> offer_gate(AgentSpec& spec, const JobPaths& paths,
                                                            const User& user);

// The gate's socket as the host sees it.
[[nodiscard]] fs::path gate_socket(const AgentSpec& spec);
// Where a sandbox shows it.
[[nodiscard]] std::vector<fs::path> socket_places(const AgentSpec& spec);

}  // namespace gpu_runner::gate
