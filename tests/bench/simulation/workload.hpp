// The seeded stream of jobs that the simulation runs. docs/performance.md describes the mix.
#pragma once

#include <chrono>
#include <cstddef>
#include <vector>

namespace simulation {

using Duration = std::chrono::milliseconds;

constexpr int node_gpus = 8;

struct Job {
  // Jobs of one name share their recorded run times.
  std::size_t name = 0;
  int gpus = 0;
  Duration arrival{};
  Duration run{};
  bool fails = false;
};

// By arrival. Together they ask for `load` times the node's GPU time.
[[nodiscard]] std::vector<Job> make_workload(unsigned seed, std::size_t count, int largest,
                                             double load);

}  // namespace simulation
