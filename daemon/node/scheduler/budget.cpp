#include "daemon/node/scheduler/budget.hpp"

#include <algorithm>
#include <cstdlib>
#include <limits>
#include <tuple>
#include <utility>

namespace gpu_runner {

Claim Budget::claim(const Pool& pool, const GpuKind* kind) const {
  Claim claim;
  if (kind != nullptr) {
    const std::size_t cores = total_.cpus / widest_core_;
    if (cores >= kind->one_in) claim.cpus = cores * pool.gpus / kind->one_in * widest_core_;
    claim.memory_bytes = total_.memory_bytes / kind->one_in * pool.gpus;
  }
  if (pool.cpus > 0) {
    const std::size_t cores = (pool.cpus + widest_core_ - 1) / widest_core_;
    claim.cpus = std::min(cores * widest_core_, total_.cpus);
  }
  if (pool.memory_bytes > 0) claim.memory_bytes = std::min(pool.memory_bytes, total_.memory_bytes);
  return claim;
}

bool Budget::has_cpus_near(std::size_t gpu) const {
  return std::ranges::any_of(cores_, [&](const CoreState& core) {
    return core.slot == 0 && core.numa == homes_[gpu].numa;
  });
}

Allotment Budget::take(std::uint64_t slot, const Pool& pool, const GpuKind* kind,
                       const Positions& gpus) {
  const Claim wanted = claim(pool, kind);
  Allotment allotment{.shared = wanted.cpus == 0};
  auto cores = allotment.shared ? nearest_cores(gpus) : take_cores(slot, wanted.cpus, gpus);
  if (allotment.shared && kind != nullptr) {
    cores.resize((cores.size() * gpus.size() + kind->one_in - 1) / kind->one_in);
  }
  for (const CoreState* core : cores) {
    allotment.cpus.insert(allotment.cpus.end(), core->cpus.begin(), core->cpus.end());
  }
  if (pool.cpus > 0 && std::cmp_greater(allotment.cpus.size(), pool.cpus)) {
    allotment.cpus.resize(pool.cpus);
  }
  std::ranges::sort(allotment.cpus);
  allotment.numa_nodes = take_memory(slot, wanted.memory_bytes, cores, gpus);
  allotment.memory_bytes = wanted.memory_bytes > 0 ? wanted.memory_bytes : total_.memory_bytes;
  if (pool.memory_bytes > 0) allotment.memory_bytes = pool.memory_bytes;
  return allotment;
}

void Budget::take_over(std::uint64_t slot, const Claim& claim, const std::vector<int>& cpus) {
  std::vector<CoreState*> taken;
  for (CoreState& core : cores_) {
    if (core.slot != 0 || std::ranges::find_first_of(core.cpus, cpus) == core.cpus.end()) continue;
    core.slot = slot;
    free_.cpus -= core.cpus.size();
    taken.push_back(&core);
  }
  std::ignore = take_memory(slot, std::min(claim.memory_bytes, free_.memory_bytes), taken, {});
}

void Budget::give_back(std::uint64_t slot) {
  for (CoreState& core : cores_) {
    if (core.slot != slot) continue;
    core.slot = 0;
    free_.cpus += core.cpus.size();
  }
  for (Bank& bank : banks_) {
    const auto taken = bank.taken_bytes.extract(slot);
    if (!taken) continue;
    bank.free_bytes += taken.mapped();
    free_.memory_bytes += taken.mapped();
  }
}

// GPUs are leased from the first on, so a job without any starts with the last core.
std::vector<Budget::CoreState*> Budget::nearest_cores(const Positions& gpus) {
  std::vector<std::tuple<bool, bool, bool, int, std::size_t, CoreState*>> ranked;
  for (std::size_t at = 0; at < cores_.size(); ++at) {
    int distance = std::numeric_limits<int>::max();
    bool at_home = false;
    for (const auto gpu : gpus) {
      const Home& home = homes_[gpu];
      distance = std::min(distance, std::abs(home.numa - cores_[at].numa));
      at_home = at_home || (at >= home.first && at < home.end);
    }
    ranked.emplace_back(cores_[at].slot != 0, distance != 0, !at_home, distance,
                        gpus.empty() ? cores_.size() - at : at, &cores_[at]);
  }
  std::ranges::sort(ranked);
  std::vector<CoreState*> cores(ranked.size());
  std::ranges::transform(ranked, cores.begin(),
                         [](const auto& rank) { return std::get<CoreState*>(rank); });
  return cores;
}

std::vector<Budget::CoreState*> Budget::take_cores(std::uint64_t slot, std::size_t cpus,
                                                   const Positions& gpus) {
  const auto nearest = nearest_cores(gpus);
  std::vector<CoreState*> taken;
  std::size_t got = 0;
  // Where cores differ in width, a CPU too many would be missing for the last job.
  for (const std::size_t most : {cpus, cpus + widest_core_}) {
    for (CoreState* core : nearest) {
      if (core->slot != 0 || got >= cpus || got + core->cpus.size() > most) continue;
      core->slot = slot;
      got += core->cpus.size();
      taken.push_back(core);
    }
  }
  free_.cpus -= got;
  return taken;
}

// Gives the NUMA nodes that the job may use: those of its cores and GPUs, and as many more as
// `bytes` needs.
std::vector<int> Budget::take_memory(std::uint64_t slot, std::uint64_t bytes,
                                     const std::vector<CoreState*>& cores, const Positions& gpus) {
  const bool unbound = bytes == 0;
  free_.memory_bytes -= bytes;
  std::vector<int> nodes;
  for (const bool near : {true, false}) {
    for (Bank& bank : banks_) {
      const auto is_here = [&](const CoreState* core) { return core->numa == bank.numa; };
      if (std::ranges::any_of(cores, is_here) != near) continue;
      const std::uint64_t part = std::min(bytes, bank.free_bytes);
      bytes -= part;
      bank.free_bytes -= part;
      if (part > 0) bank.taken_bytes[slot] = part;
      // NCCL puts its buffers on the node that a GPU hangs on, wherever the job's cores are.
      const bool has_gpu =
          std::ranges::any_of(gpus, [&](std::size_t gpu) { return homes_[gpu].numa == bank.numa; });
      // A node outside the budget may be the memory of a GPU whose driver does not say so.
      const bool outside = bank.free_bytes == 0 && bank.taken_bytes.empty();
      const bool usable = bank.gpus.empty()
                              ? near || has_gpu || part > 0 || unbound || outside
                              : std::ranges::find_first_of(gpus, bank.gpus) != gpus.end();
      if (usable) nodes.push_back(bank.numa);
    }
  }
  std::ranges::sort(nodes);
  return nodes;
}

}  // namespace gpu_runner
