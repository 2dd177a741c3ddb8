// Shares a node's GPUs out among lasting runners, each of one pool.
#pragma once

#include <vector>

#include "config/settings.hpp"
#include "daemon/gpu/machine.hpp"
#include "daemon/queue/pool.hpp"

namespace gpu_runner {

// The number of runners for each of `pools`. A pool's setting `runners` is taken as it is. The GPUs
// that those leave go round the other pools, smallest first, for as long as another runner fits.
[[nodiscard]] std::vector<int> split_gpus(const std::vector<Pool>& pools, const Machine& machine,
                                          const Settings& settings);

}  // namespace gpu_runner
