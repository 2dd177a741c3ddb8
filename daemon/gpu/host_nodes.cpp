#include "daemon/gpu/host_nodes.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <limits>
#include <set>

#include "support/text.hpp"

namespace gpu_runner {
namespace {

struct CgroupLimits {
  std::uint64_t cpus = std::numeric_limits<std::uint64_t>::max();
  std::uint64_t memory_bytes = std::numeric_limits<std::uint64_t>::max();
};

std::string text_of(const fs::path& file) {
  return std::string(trim(read_file(file, mib).value_or("")));
}

// The first word after `name` in a file of "name: value" lines.
std::string field(std::string_view text, std::string_view name) {
  const auto at = text.find(name);
  if (at == std::string_view::npos) return "";
  const auto rest = trim(text.substr(at + name.size()));
  return std::string(rest.substr(0, rest.find_first_of(" \n")));
}

std::uint64_t total_memory(const fs::path& meminfo) {
  return parse_integer(field(text_of(meminfo), "MemTotal:")).value_or(0) * kib;
}

// "max" and -1 stand for no limit.
void read_limits(const fs::path& cgroup, CgroupLimits& limits) {
  for (const char* name : {"memory.max", "memory.limit_in_bytes"}) {
    const auto bytes = parse_integer(text_of(cgroup / name)).value_or(0);
    if (bytes > 0) limits.memory_bytes = std::min<std::uint64_t>(limits.memory_bytes, bytes);
  }
  auto words = split(text_of(cgroup / "cpu.max"), ' ');
  if (words.size() != 2) {
    words = {text_of(cgroup / "cpu.cfs_quota_us"), text_of(cgroup / "cpu.cfs_period_us")};
  }
  const auto quota = parse_integer(words[0]).value_or(0);
  const auto period = parse_integer(words[1]).value_or(0);
  if (quota <= 0 || period <= 0) return;
  limits.cpus = std::min<std::uint64_t>(limits.cpus, (quota + period - 1) / period);
}

CgroupLimits cgroup_limits(const fs::path& root) {
  CgroupLimits limits;
  for (const auto& line : split(text_of(root / "proc/self/cgroup"), '\n')) {
    const auto parts = split(line, ':');
    if (parts.size() < 3) continue;
    const auto controllers = split(parts[1], ',');
    const auto has = [&](const char* name) { return std::ranges::count(controllers, name) > 0; };
    if (!controllers.empty() && !has("cpu") && !has("memory")) continue;
    // A container may have only its own cgroup mounted, under a path that names the host's.
    fs::path cgroup = root / "sys/fs/cgroup" / parts[1];
    read_limits(cgroup, limits);
    for (const auto& name : fs::path(parts[2]).relative_path()) {
      read_limits(cgroup /= name, limits);
    }
  }
  return limits;
}

// The kernel's form, "0-3,8". What is not a number or a range is passed over.
std::vector<int> parse_number_ranges(std::string_view text) {
  constexpr int beyond_any_cpu = 1 << 16;
  std::vector<int> numbers;
  for (const auto& range : split(trim(text), ',')) {
    const auto first = parse_integer(range.substr(0, range.find('-')));
    const auto last = parse_integer(range.substr(range.find('-') + 1));
    if (!first || !last || *last >= beyond_any_cpu) continue;
    for (auto number = *first; number <= *last; ++number) {
      numbers.push_back(static_cast<int>(number));
    }
  }
  return numbers;
}

// Takes those of `cpus` that are in `allowed` out of it.
std::vector<Core> take_cores(const fs::path& root, const std::vector<int>& cpus,
                             std::set<int>& allowed) {
  std::vector<Core> cores;
  for (const int cpu : cpus) {
    if (allowed.erase(cpu) == 0) continue;
    Core& core = cores.emplace_back(1, cpu);
    const auto list =
        fmt::format("sys/devices/system/cpu/cpu{}/topology/thread_siblings_list", cpu);
    for (const int sibling : parse_number_ranges(text_of(root / list))) {
      if (allowed.erase(sibling) > 0) core.push_back(sibling);
    }
  }
  return cores;
}

void keep_within(std::vector<NumaNode>& nodes, const CgroupLimits& limits) {
  for (auto cpus = cpus_of(nodes).size(); cpus > limits.cpus; --cpus) {
    // A core that has lost a thread loses the next too, so that the others stay whole.
    const auto node = std::ranges::max_element(nodes, {}, [](const NumaNode& each) {
      const auto& cores = each.cores;
      const bool begun = !cores.empty() && cores.back().size() < cores.front().size();
      return std::pair(begun, cores.size());
    });
    node->cores.back().pop_back();
    if (node->cores.back().empty()) node->cores.pop_back();
  }
  std::uint64_t all = 0;
  for (const NumaNode& node : nodes) {
    if (!node.cores.empty()) all += node.memory_bytes;
  }
  if (all <= limits.memory_bytes) return;
  const double part = static_cast<double>(limits.memory_bytes) / static_cast<double>(all);
  for (NumaNode& node : nodes) {
    node.memory_bytes = static_cast<std::uint64_t>(static_cast<double>(node.memory_bytes) * part);
  }
}

}  // namespace

std::string describe_ranges(const std::vector<int>& numbers) {
  std::vector<std::string> ranges;
  for (std::size_t first = 0, last = 0; first < numbers.size(); first = ++last) {
    while (last + 1 < numbers.size() && numbers[last + 1] == numbers[last] + 1) {
      ++last;
    }
    ranges.push_back(first == last ? std::to_string(numbers[first])
                                   : fmt::format("{}-{}", numbers[first], numbers[last]));
  }
  return join(ranges, ",");
}

std::vector<NumaNode> read_host_nodes(const fs::path& root) {
  const std::string status = text_of(root / "proc/self/status");
  const auto memories = parse_number_ranges(field(status, "Mems_allowed_list:"));
  const auto cpus = parse_number_ranges(field(status, "Cpus_allowed_list:"));
  const auto online = parse_number_ranges(text_of(root / "sys/devices/system/cpu/online"));
  std::set<int> allowed(cpus.begin(), cpus.end());
  if (!online.empty()) {
    std::erase_if(allowed, [&](int cpu) { return !std::ranges::binary_search(online, cpu); });
  }

  std::vector<NumaNode> nodes;
  const fs::path folders = root / "sys/devices/system/node";
  for (const int number : parse_number_ranges(text_of(folders / "online"))) {
    const fs::path folder = folders / fmt::format("node{}", number);
    const bool usable = memories.empty() || std::ranges::binary_search(memories, number);
    nodes.push_back({number,
                     take_cores(root, parse_number_ranges(text_of(folder / "cpulist")), allowed),
                     usable ? total_memory(folder / "meminfo") : 0});
  }
  // A kernel without NUMA has no such folders.
  if (nodes.empty()) {
    nodes.push_back({0, take_cores(root, cpus, allowed), total_memory(root / "proc/meminfo")});
  }
  keep_within(nodes, cgroup_limits(root));
  return nodes;
}

std::vector<int> cpus_of(const std::vector<NumaNode>& nodes) {
  std::vector<int> cpus;
  for (const NumaNode& node : nodes) {
    for (const Core& core : node.cores) {
      cpus.insert(cpus.end(), core.begin(), core.end());
    }
  }
  return cpus;
}

}  // namespace gpu_runner
