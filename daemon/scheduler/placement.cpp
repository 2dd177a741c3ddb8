#include "daemon/scheduler/placement.hpp"

#include <algorithm>
#include <optional>

namespace gpu_runner {
namespace {

// The fewest groups that hold `count` together: the largest ones, then the smallest that holds the
// rest. All but the last are needed whole.
std::vector<Positions> cover(std::vector<Positions> groups, std::size_t count) {
  std::vector<Positions> chosen;
  while (count > 0) {
    const auto best = std::ranges::min_element(groups, {}, [&](const Positions& group) {
      const bool too_small = group.size() < count;
      return std::pair(too_small, too_small ? count - group.size() : group.size() - count);
    });
    count -= std::min(count, best->size());
    chosen.push_back(std::move(*best));
    groups.erase(best);
  }
  return chosen;
}

// Takes the nodes in turn, and within each as few cards as possible.
GpuChoice place_on(const std::vector<Gpu>& gpus, const std::vector<Positions>& numa_nodes,
                   std::size_t count) {
  GpuChoice placement{.cost = {.numa_nodes = numa_nodes.size()}};
  for (const auto& node : numa_nodes) {
    const auto wanted = std::min(count - placement.gpus.size(), node.size());
    placement.cost.left_on_numa_nodes += node.size() - wanted;
    for (const auto& card : cover(group_by(gpus, node, &Gpu::pci), wanted)) {
      placement.gpus.insert(placement.gpus.end(), card.begin(), card.end());
      ++placement.cost.cards;
    }
  }
  placement.cost.left_on_cards = placement.gpus.size() - count;
  placement.gpus.resize(count);
  std::ranges::sort(placement.gpus);
  return placement;
}

}  // namespace

GpuChoice place(const std::vector<Gpu>& gpus, const Positions& free, std::size_t count) {
  const auto numa_nodes = group_by(gpus, free, &Gpu::numa);
  std::optional<GpuChoice> best;
  for (const auto& node : numa_nodes) {
    if (node.size() < count) continue;
    auto placement = place_on(gpus, {node}, count);
    if (!best || placement.cost < best->cost) best = std::move(placement);
  }
  if (!best) best = place_on(gpus, cover(numa_nodes, count), count);
  best->cost.left_in_all = free.size() - count;
  return std::move(*best);
}

}  // namespace gpu_runner
