// The drawing of a machine in `gpus`.
#pragma once

#include <string>
#include <vector>

#include "daemon/gpu/machine.hpp"

namespace gpu_runner {

// A tree of NUMA nodes, PCIe switches and cards, then a line for each hive. GPUs go by position.
[[nodiscard]] std::vector<std::string> draw_topology(const Machine& machine);

}  // namespace gpu_runner
