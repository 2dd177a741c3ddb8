// The node at one moment, as a value that other threads may read.
#pragma once

#include <memory>
#include <vector>

#include "daemon/forge/source.hpp"
#include "daemon/node/node.hpp"

namespace gpu_runner::web {

// `status --json`, and the node's name, its pools and the GPUs' last readings. Asks no driver.
[[nodiscard]] Value take_snapshot(Node& node, const std::vector<std::unique_ptr<Source>>& sources);

}  // namespace gpu_runner::web
