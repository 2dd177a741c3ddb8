// This machine's CPUs and memory, as far as the process may use them.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "daemon/gpu/machine.hpp"
#include "support/files.hpp"

namespace gpu_runner {

// `numbers` are ascending.
[[nodiscard]] std::string describe_ranges(const std::vector<int>& numbers);

// Keeps to the process's affinity, and to the CPU quota and memory limit of its cgroups. It reads
// /proc and /sys below `root` directly, since starting hwloc would delay every command.
[[nodiscard]] std::vector<NumaNode> read_host_nodes(const fs::path& root = "/");

// The hardware threads of all nodes, core by core.
[[nodiscard]] std::vector<int> cpus_of(const std::vector<NumaNode>& nodes);

}  // namespace gpu_runner
