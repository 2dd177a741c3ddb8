#include "daemon/node/scheduler/split.hpp"

#include <algorithm>

#include "config/settings.hpp"
#include "daemon/node/scheduler/scheduler.hpp"

namespace gpu_runner {
namespace {

// Each is a row in GitHub's list, and a connection.
constexpr int most_runners_without_gpus = 4;

}  // namespace

std::vector<int> split_gpus(const std::vector<Pool>& pools, const Machine& machine,
                            const Settings& settings) {
  Scheduler scheduler(machine, settings.node.cpu_jobs,
                      {settings.node.host_cpus, settings.node.host_memory});
  std::vector<int> counts(pools.size());
  std::vector<std::size_t> open;
  for (std::size_t i = 0; i < pools.size(); ++i) {
    if (pools[i].runners >= 0) {
      counts[i] = pools[i].runners;
      for (int runner = 0; runner < counts[i]; ++runner) {
        std::ignore = scheduler.acquire(pools[i]);
      }
    } else if (pools[i].gpus == 0) {
      counts[i] = std::min(scheduler.capacity(pools[i]), most_runners_without_gpus);
    } else {
      open.push_back(i);
    }
  }
  for (bool grew = true; std::exchange(grew, false);) {
    for (const std::size_t i : open) {
      if (!scheduler.acquire(pools[i])) continue;
      ++counts[i];
      grew = true;
    }
  }
  return counts;
}

}  // namespace gpu_runner
