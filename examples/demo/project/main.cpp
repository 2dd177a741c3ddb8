// Checks that the job was given one GPU for each rank, and that the ranks agree on their sum.
#include <cstdio>
#include <cstdlib>
#include <numeric>

#include "ring.hpp"

int main() {
  const char* gpus = std::getenv("GPU_RUNNER_GPU_COUNT");
  if (gpus == nullptr || std::atoi(gpus) != RANKS) {
    std::printf("all-reduce: built for %d GPUs, which this job does not have\n", RANKS);
    return 1;
  }
  Ranks values{};
  std::iota(values.begin(), values.end(), 1);
  for (const int sum : all_reduce(values)) {
    if (sum != RANKS * (RANKS + 1) / 2) return 1;
  }
  std::printf("all-reduce: passed with %d %s\n", RANKS, RANKS == 1 ? "rank" : "ranks");
}
