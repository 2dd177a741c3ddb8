#include "agent/sandbox/usage.hpp"

#include <algorithm>

#include "agent/sandbox/cgroup/hierarchy.hpp"
#include "support/text.hpp"

namespace gpu_runner {
namespace {

using namespace cgroups;

std::uint64_t read_number(const fs::path& file) {
  return static_cast<std::uint64_t>(parse_integer(read_value(file)).value_or(0));
}

// Some events are counted only in the cgroup of the process that they hit.
bool has_happened(const fs::path& job, std::string_view file, std::string_view event) {
  return path_exists(job / file) && std::ranges::any_of(subtree(job), [&](const fs::path& folder) {
           return read_counter(folder / file, event) > 0;
         });
}

}  // namespace

// Each file exists in one hierarchy at most, and reads as 0 in the others.
JobUsage measure_usage(const JobCgroup& cgroup, const fs::path& job_folder) {
  JobUsage usage{.ran_out_of_disk = path_exists(out_of_disk_marker(job_folder))};
  for (const auto& folder : cgroup.folders()) {
    const fs::path job = folder / "job";
    const std::uint64_t microseconds = std::max(read_counter(job / "cpu.stat", "usage_usec"),
                                                read_number(job / "cpuacct.usage") / 1000);
    usage.cpu_seconds = std::max(usage.cpu_seconds, static_cast<double>(microseconds) / 1e6);
    usage.peak_memory_bytes = std::max({usage.peak_memory_bytes, read_number(job / "memory.peak"),
                                        read_number(job / "memory.max_usage_in_bytes")});
    usage.ran_out_of_memory |= has_happened(job, "memory.events", "oom_kill") ||
                               has_happened(job, "memory.oom_control", "oom_kill");
    usage.ran_out_of_processes |= has_happened(job, "pids.events", "max");
  }
  return usage;
}

fs::path out_of_disk_marker(const fs::path& job_folder) {
  return job_folder / "out-of-disk";
}

}  // namespace gpu_runner
