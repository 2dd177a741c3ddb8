#include "daemon/node/scheduler/placement.hpp"

#include <iterator>
#include <optional>
#include <tuple>
#include <utility>

namespace gpu_runner {

Placer::Placer(const std::vector<Gpu>& gpus) {
  // Beside a hive, each card outside one is a hive of its own.
  const bool has_hives =
      std::ranges::any_of(gpus, [](const Gpu& gpu) { return !gpu.hive.empty(); });
  for (const Gpu& gpu : gpus) {
    const auto first = [&](auto key) -> std::size_t {
      return std::ranges::find(gpus, gpu.*key, key) - gpus.begin();
    };
    leaders_.push_back(
        {first(has_hives && gpu.hive.empty() ? &Gpu::pci : &Gpu::hive), first(&Gpu::numa),
         first(gpu.pci_switch.empty() ? &Gpu::pci : &Gpu::pci_switch), first(&Gpu::pci)});
    auto& linked = linked_.emplace_back();
    for (const Gpu& other : gpus) {
      linked.push_back(other.pci == gpu.pci || std::ranges::count(gpu.peers, other.pci) > 0);
      if (!gpu.hive.empty() && other.hive == gpu.hive && !linked.back()) sparse_ = true;
    }
  }
}

GpuChoice Placer::place(const Positions& free, std::size_t count) const {
  std::optional<GpuChoice> best;
  const auto consider = [&](Positions gpus) {
    std::ranges::sort(gpus);
    const PlacementCost its_cost = cost(gpus, free);
    if (best && std::tie(best->cost, best->gpus) <= std::tie(its_cost, gpus)) return;
    best = {std::move(gpus), its_cost};
  };
  for (const Positions& near : neighbourhoods(free)) {
    if (near.size() < count) continue;
    consider(pack(near, count));
    for (std::size_t seed = 0; sparse_ && seed < near.size(); ++seed) {
      consider(follow_links(near, seed, count));
    }
  }
  return std::move(best).value_or(GpuChoice());
}

std::vector<Positions> Placer::groups(const Positions& gpus, std::size_t level) const {
  return group_by(gpus, [&](std::size_t gpu) { return leaders_[gpu][level]; });
}

// Hives and NUMA nodes may cut across each other, so no single tree holds all that is worth a look.
std::vector<Positions> Placer::neighbourhoods(const Positions& free) const {
  std::vector<Positions> all = group_by(free, [&](std::size_t gpu) {
    return std::pair(leaders_[gpu][hive], leaders_[gpu][numa_node]);
  });
  all.push_back(free);
  for (std::size_t level = 0; level < levels; ++level) {
    std::ranges::move(groups(free, level), std::back_inserter(all));
  }
  std::ranges::sort(all);
  all.erase(std::unique(all.begin(), all.end()), all.end());
  return all;
}

// At each level: the largest groups whole, then into the smallest one that holds the rest.
Positions Placer::pack(Positions from, std::size_t count) const {
  Positions chosen;
  for (std::size_t level = 0; level < levels; ++level) {
    auto parts = groups(from, level);
    for (;;) {
      const std::size_t rest = count - chosen.size();
      const auto best = std::ranges::min_element(parts, {}, [&](const Positions& part) {
        const bool too_small = part.size() < rest;
        return std::pair(too_small, too_small ? rest - part.size() : part.size() - rest);
      });
      from = std::move(*best);
      parts.erase(best);
      if (from.size() >= rest) break;
      chosen.insert(chosen.end(), from.begin(), from.end());
    }
  }
  from.resize(count - chosen.size());
  chosen.insert(chosen.end(), from.begin(), from.end());
  return chosen;
}

// Starts with from[seed], and always adds the GPU that has the most links to those chosen.
Positions Placer::follow_links(Positions from, std::size_t seed, std::size_t count) const {
  Positions chosen;
  auto next = from.begin() + static_cast<std::ptrdiff_t>(seed);
  while (chosen.size() < count) {
    chosen.push_back(*next);
    from.erase(next);
    next = std::ranges::max_element(from, {}, [&](std::size_t gpu) { return links(gpu, chosen); });
  }
  return chosen;
}

std::size_t Placer::links(std::size_t gpu, const Positions& others) const {
  return std::ranges::count_if(others, [&](std::size_t other) { return linked_[gpu][other]; });
}

PlacementCost Placer::cost(const Positions& chosen, const Positions& free) const {
  std::array<std::size_t, levels> used{};
  std::array<std::size_t, levels> left{};
  for (std::size_t level = 0; level < levels; ++level) {
    std::vector<bool> touched(leaders_.size());
    for (const auto gpu : chosen) {
      if (!touched[leaders_[gpu][level]]) ++used[level];
      touched[leaders_[gpu][level]] = true;
    }
    const auto is_touched = [&](std::size_t gpu) -> bool { return touched[leaders_[gpu][level]]; };
    left[level] = std::ranges::count_if(free, is_touched) - chosen.size();
  }
  std::size_t unlinked = 0;
  for (const auto gpu : chosen) {
    unlinked += chosen.size() - links(gpu, chosen);
  }
  return {{used[hive], used[numa_node], used[card], unlinked / 2, used[pci_switch]},
          {left[card], left[hive], left[numa_node], left[pci_switch], free.size() - chosen.size()}};
}

}  // namespace gpu_runner
