// Chooses which of the free GPUs a job gets: close together, and breaking up as little as possible.
#pragma once

#include <algorithm>
#include <compare>
#include <cstddef>
#include <vector>

#include "daemon/gpu/machine.hpp"

namespace gpu_runner {

// Positions in the machine's list of GPUs.
using Positions = std::vector<std::size_t>;

// Those that agree in `key`, in the order of their first members.
template <typename Key>
std::vector<Positions> group_by(const std::vector<Gpu>& gpus, const Positions& positions,
                                Key Gpu::* key) {
  std::vector<Positions> groups;
  for (const auto position : positions) {
    auto group = std::ranges::find_if(groups, [&](const Positions& members) {
      return gpus[members.front()].*key == gpus[position].*key;
    });
    if (group == groups.end()) group = groups.emplace(group);
    group->push_back(position);
  }
  return groups;
}

// Less is better, and an earlier field counts for more. A card is a GPU with all its partitions.
struct PlacementCost {
  std::size_t numa_nodes = 0;
  std::size_t cards = 0;
  // What stays free beside the chosen GPUs. Filling the smallest gap keeps large ones for large
  // jobs.
  std::size_t left_on_cards = 0;
  std::size_t left_on_numa_nodes = 0;
  std::size_t left_in_all = 0;

  auto operator<=>(const PlacementCost&) const = default;
};

struct GpuChoice {
  // Ascending.
  Positions gpus;
  PlacementCost cost;
};

// `free` holds at least `count` ascending positions in `gpus`. Of equal choices, the earliest wins.
[[nodiscard]] GpuChoice place(const std::vector<Gpu>& gpus, const Positions& free,
                              std::size_t count);

}  // namespace gpu_runner
