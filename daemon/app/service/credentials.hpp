// Keeps the service's credentials within reach of agents, which outlive it.
#pragma once

#include "config/settings.hpp"
#include "support/error.hpp"

namespace gpu_runner::service {

// systemd removes the credentials' folder whenever the daemon ends. So those that agents read later
// are copied to $RUNTIME_DIRECTORY, which is in memory too and lasts through a restart, and
// `settings` then names the copies.
[[nodiscard]] Result<> keep_credentials_for_agents(Settings& settings);

}  // namespace gpu_runner::service
