// What one source of GPUs reports.
#pragma once

#include <string>
#include <vector>

#include "daemon/gpu/machine.hpp"

namespace gpu_runner {

struct FoundGpus {
  // In the order of the vendor's runtime. `id` and `index` are left to discover_machine().
  std::vector<Gpu> gpus;
  // 0 if the source does not know.
  int cpus = 0;
  std::vector<std::string> warnings;
};

}  // namespace gpu_runner
