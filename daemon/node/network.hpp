// Reads the files of the [network] table.
#pragma once

#include "config/settings.hpp"
#include "protocol/http/node_network.hpp"

namespace gpu_runner {

// The error starts with the setting's name, and holds no password.
[[nodiscard]] Result<NodeNetwork> read_network(const NetworkSettings& settings);

}  // namespace gpu_runner
