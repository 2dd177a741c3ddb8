#include "daemon/app/operate/topology_view.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <map>
#include <numeric>

#include "daemon/gpu/host_nodes.hpp"
#include "daemon/gpu/links.hpp"
#include "daemon/gpu/notation.hpp"
#include "daemon/node/scheduler/placement.hpp"
#include "support/text.hpp"

namespace gpu_runner {
namespace {

using Lines = std::vector<std::string>;

std::string name_gpus(const Positions& gpus) {
  const std::vector<int> numbers(gpus.begin(), gpus.end());
  return fmt::format("GPU{} {}", gpus.size() == 1 ? "" : "s", describe_ranges(numbers));
}

std::vector<Positions> split_by(const Machine& machine, const Positions& gpus,
                                std::string Gpu::* key) {
  return group_by(gpus, [&](std::size_t gpu) { return machine.gpus[gpu].*key; });
}

void add_branches(Lines& lines, const std::vector<Lines>& branches) {
  for (const Lines& branch : branches) {
    const bool last = &branch == &branches.back();
    lines.push_back((last ? "└─ " : "├─ ") + branch.front());
    for (std::size_t line = 1; line < branch.size(); ++line) {
      lines.push_back((last ? "   " : "│  ") + branch[line]);
    }
  }
}

// A switch that has a single card joins nothing, and is left out.
std::vector<Lines> draw_cards(const Machine& machine, const Positions& gpus) {
  std::vector<Lines> branches;
  for (const Positions& below : split_by(machine, gpus, &Gpu::pci_switch)) {
    std::vector<Lines> cards;
    for (const Positions& card : split_by(machine, below, &Gpu::pci)) {
      cards.push_back({fmt::format("{}  {}", machine.gpus[card.front()].pci, name_gpus(card))});
    }
    const std::string& address = machine.gpus[below.front()].pci_switch;
    if (address.empty() || cards.size() == 1) {
      branches.insert(branches.end(), cards.begin(), cards.end());
    } else {
      add_branches(branches.emplace_back(1, "PCIe switch " + address), cards);
    }
  }
  return branches;
}

std::string describe_node(const Machine& machine, int number) {
  if (number < 0) return "Near no NUMA node";
  std::string text = fmt::format("NUMA node {}", number);
  const auto node = std::ranges::find(machine.numa_nodes, number, &NumaNode::number);
  if (node == machine.numa_nodes.end()) return text;
  auto cpus = cpus_of({*node});
  std::ranges::sort(cpus);
  text += cpus.empty() ? ": no CPUs" : ": CPUs " + describe_ranges(cpus);
  return node->memory_bytes == 0 ? text : text + ", " + describe_size(node->memory_bytes);
}

void draw_hive(Lines& lines, const Machine& machine, const Positions& hive) {
  lines.push_back(
      fmt::format("{} joins {}", fabric_name(machine.gpus[hive.front()].fabric), name_gpus(hive)));
  std::vector<Lines> branches;
  bool full_mesh = true;
  for (const Positions& card : split_by(machine, hive, &Gpu::pci)) {
    const auto& peers = machine.gpus[card.front()].peers;
    Positions reached = hive;
    std::erase_if(reached, [&](std::size_t gpu) {
      return std::ranges::count(peers, machine.gpus[gpu].pci) == 0;
    });
    full_mesh = full_mesh && reached.size() + card.size() == hive.size();
    if (!reached.empty()) branches.push_back({name_gpus(card) + " to " + name_gpus(reached)});
  }
  if (full_mesh) {
    lines.back() += ", each to each";
  } else {
    add_branches(lines, branches);
  }
}

}  // namespace

std::vector<std::string> draw_topology(const Machine& machine) {
  Positions all(machine.gpus.size());
  std::iota(all.begin(), all.end(), 0);
  std::map<int, Positions> by_node;
  for (const NumaNode& node : machine.numa_nodes) {
    if (!node.cores.empty()) by_node[node.number] = {};
  }
  for (const auto gpu : all) {
    by_node[machine.gpus[gpu].numa].push_back(gpu);
  }
  Lines lines;
  for (const auto& [number, gpus] : by_node) {
    lines.push_back(describe_node(machine, number));
    add_branches(lines, draw_cards(machine, gpus));
  }
  for (const Positions& hive : split_by(machine, all, &Gpu::hive)) {
    if (!machine.gpus[hive.front()].hive.empty()) draw_hive(lines, machine, hive);
  }
  return lines;
}

}  // namespace gpu_runner
