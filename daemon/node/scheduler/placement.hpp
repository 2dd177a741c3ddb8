// Chooses which of the free GPUs a job gets: close together, and breaking up as little as possible.
#pragma once

#include <algorithm>
#include <array>
#include <compare>
#include <cstddef>
#include <vector>

#include "daemon/gpu/machine.hpp"

namespace gpu_runner {

// Positions in the machine's list of GPUs.
using Positions = std::vector<std::size_t>;

// Those that agree in key_of(position), in the order of their first members.
template <typename KeyOf>
std::vector<Positions> group_by(const Positions& positions, KeyOf key_of) {
  std::vector<Positions> groups;
  for (const auto position : positions) {
    auto group = std::ranges::find_if(groups, [&](const Positions& members) {
      return key_of(members.front()) == key_of(position);
    });
    if (group == groups.end()) group = groups.emplace(group);
    group->push_back(position);
  }
  return groups;
}

// Less is better, and an earlier field counts for more. A card is a GPU with all its partitions.
struct PlacementCost {
  struct Spread {
    std::size_t hives = 0;
    std::size_t numa_nodes = 0;
    std::size_t cards = 0;
    // Pairs of GPUs without a direct link.
    std::size_t unlinked = 0;
    std::size_t switches = 0;

    auto operator<=>(const Spread&) const = default;
  };

  Spread spread;
  // What stays free on the chosen cards, hives, NUMA nodes and switches, and in all. Filling the
  // smallest gap keeps large ones for large jobs.
  std::array<std::size_t, 5> left{};

  auto operator<=>(const PlacementCost&) const = default;
};

struct GpuChoice {
  // Ascending.
  Positions gpus;
  PlacementCost cost;
};

class Placer {
 public:
  explicit Placer(const std::vector<Gpu>& gpus);

  // `free` holds at least `count` ascending positions. Of equal choices, the earliest wins.
  [[nodiscard]] GpuChoice place(const Positions& free, std::size_t count) const;

 private:
  enum Level : std::size_t { hive, numa_node, pci_switch, card, levels };

  [[nodiscard]] std::vector<Positions> groups(const Positions& gpus, std::size_t level) const;
  [[nodiscard]] std::vector<Positions> neighbourhoods(const Positions& free) const;
  [[nodiscard]] Positions pack(Positions from, std::size_t count) const;
  [[nodiscard]] Positions follow_links(Positions from, std::size_t seed, std::size_t count) const;
  [[nodiscard]] std::size_t links(std::size_t gpu, const Positions& others) const;
  [[nodiscard]] PlacementCost cost(const Positions& chosen, const Positions& free) const;

  // For each GPU and level, the position of the first GPU that it shares that with.
  std::vector<std::array<std::size_t, levels>> leaders_;
  std::vector<std::vector<bool>> linked_;
  // Whether some hive is less than a full mesh.
  bool sparse_ = false;
};

}  // namespace gpu_runner
