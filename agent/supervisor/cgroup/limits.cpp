#include "agent/supervisor/cgroup/limits.hpp"

#include <algorithm>

#include "agent/supervisor/cgroup/device_filter.hpp"
#include "support/text.hpp"

namespace gpu_runner::cgroups {
namespace {

Result<const Member*> find_controller(const std::vector<Member>& members, std::string_view name) {
  for (const auto& member : members) {
    if (member.hierarchy.has(name)) return &member;
    if (!member.hierarchy.is_v2()) continue;
    const auto available = split(read_value(member.folder / "cgroup.controllers"), ' ');
    if (std::ranges::count(available, name) > 0) return &member;
  }
  return fail("the runner has no {} cgroup controller", name);
}

// Those of `wanted` that are in a list such as "0-3,8". A simulated machine has others.
std::string among(const std::vector<int>& wanted, const std::string& list) {
  std::vector<std::string> kept;
  for (const auto& range : split(list, ',')) {
    const auto ends = split(range, '-');
    const auto first = parse_integer(ends.front()).value_or(0);
    const auto last = parse_integer(ends.back()).value_or(0);
    for (const int number : wanted) {
      if (number >= first && number <= last) kept.push_back(std::to_string(number));
    }
  }
  return join(kept, ",");
}

Result<> narrow(const Member& member, const std::string& file, const std::vector<int>& wanted) {
  const std::string present = member.hierarchy.is_v2() ? file + ".effective" : file;
  const std::string list = among(wanted, read_value(member.folder / present));
  return list.empty() ? Result<>() : write_value(member.folder / file, list);
}

Result<> limit_cpus(const std::vector<Member>& members, const JobResources& resources) {
  TRY_ASSIGN(const Member* member, find_controller(members, "cpuset"));
  TRY(narrow(*member, "cpuset.cpus", resources.cpus));
  return narrow(*member, "cpuset.mems", resources.numa_nodes);
}

// On the cgroup above, because a weight counts among siblings, and those are the other jobs'.
Result<> weigh_cpus(const std::vector<Member>& members, const JobResources& resources) {
  TRY_ASSIGN(const Member* member, find_controller(members, "cpu"));
  const fs::path folder = member->folder.parent_path();
  return member->hierarchy.is_v2()
             ? write_value(folder / "cpu.weight", std::to_string(resources.cpu_weight))
             : write_value(folder / "cpu.shares", std::to_string(cpu_shares(resources)));
}

// Swap would let a hog go on and slow every other job. A kernel may not count it.
Result<> limit_memory(const std::vector<Member>& members, const JobResources& resources) {
  TRY_ASSIGN(const Member* member, find_controller(members, "memory"));
  const fs::path& folder = member->folder;
  const std::string bytes = std::to_string(resources.memory_bytes);
  if (member->hierarchy.is_v2()) {
    TRY(write_value(folder / "memory.max", bytes));
    std::ignore = write_value(folder / "memory.swap.max", "0");
  } else {
    TRY(write_value(folder / "memory.limit_in_bytes", bytes));
    std::ignore = write_value(folder / "memory.memsw.limit_in_bytes", bytes);
  }
  return {};
}

Result<> limit_processes(const std::vector<Member>& members, int processes) {
  TRY_ASSIGN(const Member* member, find_controller(members, "pids"));
  return write_value(member->folder / "pids.max", std::to_string(processes));
}

// Where both versions are mounted both get it: not every engine puts containers in version 2.
Result<> filter_devices(const std::vector<Member>& members, const JobResources& resources) {
  Result<> any = fail("the runner has no devices cgroup controller");
  for (const auto& [hierarchy, folder] : members) {
    if (!hierarchy.is_v2() && !hierarchy.has("devices")) continue;
    const auto filtered = hierarchy.is_v2() ? filter_devices_v2(folder, resources)
                                            : filter_devices_v1(folder, resources);
    if (!any) any = filtered;
  }
  return any;
}

}  // namespace

AppliedLimits apply_limits(const std::vector<Member>& members, const JobResources& resources) {
  AppliedLimits applied;
  const auto note = [&](std::string_view what, const Result<>& done) {
    if (!done) applied.gaps.push_back(fmt::format("{}, because {}", what, done.error().message));
    return done.has_value();
  };
  note("the device filter behind the private /dev", filter_devices(members, resources));
  if (!resources.cpus.empty() || !resources.numa_nodes.empty()) {
    note("the choice of CPUs and NUMA nodes", limit_cpus(members, resources));
  }
  if (resources.cpu_weight > 0) {
    note("the CPU weight of jobs that have CPUs of their own", weigh_cpus(members, resources));
  }
  if (resources.memory_bytes > 0) note("the memory limit", limit_memory(members, resources));
  if (resources.processes > 0) {
    applied.limits_processes =
        note("the process limit in containers", limit_processes(members, resources.processes));
  }
  return applied;
}

}  // namespace gpu_runner::cgroups
