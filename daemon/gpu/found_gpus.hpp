// What one source of GPUs reports.
#pragma once

#include <string>
#include <vector>

#include "daemon/gpu/machine.hpp"

namespace gpu_runner {

struct FoundGpus {
  // In the order of the vendor's runtime. `id` and `index` are left to discover_machine().
  std::vector<Gpu> gpus;
  // Empty if the source does not know.
  std::vector<NumaNode> numa_nodes;
  std::vector<std::string> warnings;
};

}  // namespace gpu_runner
