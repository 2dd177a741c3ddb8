// What a Budget starts with: the machine, less the host's share.
#include <algorithm>
#include <numeric>
#include <tuple>

#include "daemon/node/scheduler/budget.hpp"

namespace gpu_runner {
namespace {

constexpr std::size_t cores_per_host_core = 32;
constexpr std::uint64_t bytes_per_host_byte = 16;
constexpr std::uint64_t most_host_bytes = std::uint64_t{32} << 30;

// The runner's own come first, and so keep their positions.
std::vector<Gpu> all_gpus(const Machine& machine) {
  std::vector<Gpu> all = machine.gpus;
  all.insert(all.end(), machine.other_gpus.begin(), machine.other_gpus.end());
  return all;
}

}  // namespace

Budget::Budget(const Machine& machine, HostShare host) {
  add_cores(machine, host.cpus);
  add_memory(machine, host.memory_bytes);
  add_homes(machine);
  find_gpu_memory(machine);
  free_ = total_;
}

// The host's cores come from the NUMA nodes in turn, and jobs keep at least one.
void Budget::add_cores(const Machine& machine, int host_cpus) {
  std::vector<NumaNode> nodes = machine.numa_nodes;
  std::size_t cores = 0;
  for (const NumaNode& node : nodes) {
    cores += node.cores.size();
    for (const Core& core : node.cores) {
      widest_core_ = std::max(widest_core_, core.size());
    }
  }
  std::size_t for_host = host_cpus < 0 ? (cores + cores_per_host_core / 2) / cores_per_host_core
                                       : (host_cpus + widest_core_ - 1) / widest_core_;
  for (; for_host > 0 && cores > 1; --for_host, --cores) {
    const auto largest =
        std::ranges::max_element(nodes, {}, [](const NumaNode& node) { return node.cores.size(); });
    largest->cores.erase(largest->cores.begin());
  }
  for (const NumaNode& node : nodes) {
    for (const Core& core : node.cores) {
      cores_.push_back({.cpus = core, .numa = node.number});
      total_.cpus += core.size();
    }
  }
}

// Memory without CPUs is a GPU's or an expander's, and does not count unless there is no other.
void Budget::add_memory(const Machine& machine, std::uint64_t host_bytes) {
  const auto is_ordinary = [](const NumaNode& node) {
    return !node.cores.empty() && node.memory_bytes > 0;
  };
  const bool has_ordinary = std::ranges::any_of(machine.numa_nodes, is_ordinary);
  std::uint64_t all = 0;
  for (const NumaNode& node : machine.numa_nodes) {
    if (node.memory_bytes == 0) continue;
    const std::uint64_t bytes = is_ordinary(node) || !has_ordinary ? node.memory_bytes : 0;
    banks_.push_back({.numa = node.number, .free_bytes = bytes});
    all += bytes;
  }
  if (all == 0) return;
  if (host_bytes == 0) host_bytes = std::min(all / bytes_per_host_byte, most_host_bytes);
  // Jobs keep a little whatever the setting says, since a total of 0 stands for no limit.
  host_bytes = std::min(host_bytes, all - all / bytes_per_host_byte);
  const double for_jobs = static_cast<double>(all - host_bytes) / static_cast<double>(all);
  for (Bank& bank : banks_) {
    bank.free_bytes = static_cast<std::uint64_t>(static_cast<double>(bank.free_bytes) * for_jobs);
    total_.memory_bytes += bank.free_bytes;
  }
}

// The driver names one node for each card, but gives each MIG instance a further one. So those
// instances get all the nodes without CPUs that it does not name.
void Budget::find_gpu_memory(const Machine& machine) {
  const std::vector<Gpu> all = all_gpus(machine);
  for (Bank& bank : banks_) {
    if (bank.free_bytes > 0) continue;
    const bool named = std::ranges::count(all, bank.numa, &Gpu::memory_node) > 0;
    for (std::size_t at = 0; at < all.size(); ++at) {
      const bool is_instance = all[at].memory_node >= 0 && all[at].partition >= 0;
      if (named ? all[at].memory_node == bank.numa : is_instance) bank.gpus.push_back(at);
    }
  }
}

void Budget::add_homes(const Machine& machine) {
  const std::vector<Gpu> all = all_gpus(machine);
  Positions order(all.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, {}, [&](std::size_t gpu) {
    return std::tie(all[gpu].numa, all[gpu].pci, all[gpu].partition);
  });
  homes_.resize(all.size());
  for (std::size_t rank = 0; rank < order.size(); ++rank) {
    const std::size_t first = rank * cores_.size() / all.size();
    const std::size_t end = std::max(first + 1, (rank + 1) * cores_.size() / all.size());
    const int numa = all[order[rank]].numa;
    homes_[order[rank]] = {numa < 0 && !cores_.empty() ? cores_[first].numa : numa, first, end};
  }
}

}  // namespace gpu_runner
