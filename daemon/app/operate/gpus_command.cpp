// `gpu-runner gpus`: the node's GPUs and pools, and where a job would be placed.
#include <algorithm>

#include "daemon/app/commands.hpp"
#include "daemon/app/operate/gpu_states.hpp"
#include "daemon/app/operate/topology_view.hpp"
#include "daemon/app/terminal.hpp"
#include "daemon/gpu/discovery/owned.hpp"
#include "daemon/gpu/gpu_locks.hpp"
#include "daemon/gpu/host_nodes.hpp"
#include "daemon/gpu/links.hpp"
#include "daemon/gpu/model.hpp"
#include "daemon/node/scheduler/pools_in_force.hpp"
#include "daemon/node/scheduler/scheduler.hpp"
#include "daemon/state/drain_records.hpp"
#include "support/text.hpp"

namespace gpu_runner {
namespace {

using Table = std::vector<std::vector<std::string>>;

struct Report {
  Machine machine;
  std::vector<Pool> pools;
  NodeSettings node;
  // One for each GPU.
  std::vector<ShownState> states;
  // The positions of the GPUs that --place chose.
  std::vector<std::size_t> placement;
  // Of the whole node; null if there is none.
  Value drain;
};

std::string counted(std::size_t count, std::string_view noun) {
  return fmt::format("{} {}{}", count, noun, count == 1 ? "" : "s");
}

Result<std::vector<std::size_t>> place_on_idle(const Machine& machine, int count) {
  if (count < 1) return bad_input("--place needs a number of GPUs, 1 or more");
  const auto lease = Scheduler(machine, 0).acquire(Pool{.gpus = count});
  if (lease) return lease->gpus;
  const bool mixed = machine.gpus.size() >= static_cast<std::size_t>(count);
  return bad_input("cannot place {}: this machine has {}{}", counted(count, "GPU"),
                   machine.gpus.size(),
                   mixed ? ", but a job never gets different models or several MIG instances" : "");
}

Array numa_document(const Machine& machine) {
  Array nodes;
  for (const NumaNode& node : machine.numa_nodes) {
    auto cpus = cpus_of({node});
    std::ranges::sort(cpus);
    nodes.emplace_back(Object{{"number", node.number},
                              {"cpus", Array(cpus.begin(), cpus.end())},
                              {"memory_bytes", node.memory_bytes}});
  }
  return nodes;
}

Value to_document(const Report& report) {
  Array gpus;
  for (const auto& gpu : report.machine.gpus) {
    const ShownState& state = report.states[gpus.size()];
    gpus.emplace_back(Object{{"id", gpu.id},
                             {"vendor", vendor_name(gpu.vendor)},
                             {"model", gpu.model},
                             {"pci", gpu.pci},
                             {"numa", gpu.numa},
                             {"state", state.name},
                             {"detail", state.detail},
                             {"profile", gpu.profile},
                             {"pci_switch", gpu.pci_switch},
                             {"fabric", to_lower(fabric_name(gpu.fabric))},
                             {"hive", gpu.hive},
                             {"peers", gpu.peers}});
  }
  Array pools;
  for (const auto& pool : report.pools) {
    pools.emplace_back(Object{{"name", pool.name}, {"labels", pool.labels}, {"gpus", pool.gpus}});
  }
  Array placement;
  for (const auto position : report.placement) {
    placement.emplace_back(report.machine.gpus[position].pci);
  }
  return Object{{"simulated", report.machine.simulated},
                {"drained", report.drain},
                {"gpus", std::move(gpus)},
                {"pools", std::move(pools)},
                {"placement", std::move(placement)},
                {"numa_nodes", numa_document(report.machine)}};
}

std::string memory_cell(std::uint64_t bytes) {
  return bytes == 0 ? "-" : describe_size(bytes);
}

Table gpu_table(const Report& report, const Terminal& terminal) {
  Table rows{{"GPU", "MODEL", "MEMORY", "PCI", "NUMA", "STATE", "ID"}};
  for (std::size_t position = 0; position < report.machine.gpus.size(); ++position) {
    const Gpu& gpu = report.machine.gpus[position];
    const auto state = styled_gpu_state(terminal, report.states[position].name);
    rows.push_back({std::to_string(position), kind_name(gpu.model, gpu.profile),
                    memory_cell(gpu.memory_bytes), gpu.pci,
                    gpu.numa < 0 ? "-" : std::to_string(gpu.numa), state,
                    terminal.styled(Style::dim, gpu.id)});
  }
  return rows;
}

// With one pool there is no telling its own labels from those of all.
std::vector<std::string> common_labels(const std::vector<Pool>& pools) {
  if (pools.size() < 2) return {};
  auto common = pools.front().labels;
  for (const auto& pool : pools) {
    std::erase_if(common,
                  [&](const auto& label) { return std::ranges::count(pool.labels, label) == 0; });
  }
  return common;
}

std::vector<std::string> without(std::vector<std::string> labels,
                                 const std::vector<std::string>& others) {
  std::erase_if(labels, [&](const auto& label) { return std::ranges::count(others, label) > 0; });
  return labels;
}

void print_pools(const Report& report, const Terminal& terminal) {
  const Scheduler idle(report.machine, report.node.cpu_jobs,
                       {report.node.host_cpus, report.node.host_memory});
  const auto common = common_labels(report.pools);
  auto with_gpus = report.pools;
  std::erase_if(with_gpus, [](const Pool& pool) { return pool.gpus == 0; });
  const auto of_gpus = without(common_labels(with_gpus), common);
  Table rows{{"POOL", "GPUS", "CPUS", "MEMORY", "AT ONCE", "LABELS"}};
  for (const auto& pool : report.pools) {
    auto own = without(pool.labels, common);
    if (pool.gpus > 0) own = without(own, of_gpus);
    const Allotment got = Scheduler(idle).acquire(pool).value_or(Lease()).allotment;
    rows.push_back({pool.name, std::to_string(pool.gpus),
                    fmt::format("{}{}", got.cpus.size(), got.shared ? " shared" : ""),
                    memory_cell(got.memory_bytes), std::to_string(idle.capacity(pool)),
                    join(own, ", ")});
  }
  terminal.print_table(rows);
  if (!common.empty())
    terminal.print_line("Every pool also answers to " + join(common, ", ") + ".");
  if (!of_gpus.empty()) {
    terminal.print_line("Every pool with GPUs also answers to " + join(of_gpus, ", ") + ".");
  }
}

void print_placement(const Report& report, const Terminal& terminal) {
  std::vector<std::string> names;
  names.reserve(report.placement.size());
  for (const auto position : report.placement) {
    names.push_back(fmt::format("{} ({})", position, report.machine.gpus[position].pci));
  }
  terminal.print_line(fmt::format("\nOn the idle node, a job of {} gets {}.",
                                  counted(names.size(), "GPU"), join(names, ", ")));
}

void print_report(const Report& report) {
  const Terminal terminal(stdout);
  const Machine& machine = report.machine;
  terminal.print_line(fmt::format(
      "{}, {}{}\n", machine.gpus.empty() ? "No GPUs" : counted(machine.gpus.size(), "GPU"),
      counted(machine.cpus, "CPU"),
      machine.simulated ? terminal.styled(Style::yellow, " (simulated)") : ""));
  if (!report.drain.is_null()) {
    terminal.print_line(terminal.styled(Style::yellow, "The node is drained: ") +
                        terminal.sanitized(report.drain["reason"].string()) + "\n");
  }
  if (!machine.gpus.empty()) {
    terminal.print_table(gpu_table(report, terminal));
    print_gpu_details(terminal, machine, report.states);
    terminal.print_line("");
    for (const std::string& line : draw_topology(machine)) {
      terminal.print_line(line);
    }
    terminal.print_line("");
  }
  print_pools(report, terminal);
  if (!report.placement.empty()) print_placement(report, terminal);
}

}  // namespace

Result<int> gpus_command(const Invocation& invocation, std::optional<int> place) {
  const Settings& settings = invocation.settings;
  Report report{.node = settings.node};
  TRY_ASSIGN(report.machine,
             discover_owned_machine(invocation.machine, settings.node, invocation.state_folder));
  const GpuLocks locks(report.machine, invocation.state_folder);
  for (const auto& warning : report.machine.warnings) {
    print_warning(warning);
  }
  if (locks.warning()) print_warning(*locks.warning());
  report.states =
      find_gpu_states(report.machine, locks, invocation.state_folder, settings.node.driver_timeout);
  report.drain = describe_drain(load_drains(invocation.state_folder), whole_node);
  TRY_ASSIGN(report.pools, make_pools(settings, report.machine));
  if (place) {
    TRY_ASSIGN(report.placement, place_on_idle(report.machine, *place));
  }
  if (invocation.json) {
    print_json(to_document(report));
  } else {
    print_report(report);
  }
  return 0;
}

}  // namespace gpu_runner
