// What a job has used of the host, and whether it ran into a limit.
#pragma once

#include <cstdint>

#include "agent/sandbox/cgroup.hpp"

namespace gpu_runner {

// Zero and false where the job has no cgroup that counts it.
struct JobUsage {
  double cpu_seconds = 0;
  // With the files that it kept in the page cache.
  std::uint64_t peak_memory_bytes = 0;
  bool ran_out_of_memory = false;
  bool ran_out_of_processes = false;
  bool ran_out_of_disk = false;
};

// For a job that has ended, before its cgroup is removed. Its containers are included.
[[nodiscard]] JobUsage measure_usage(const JobCgroup& cgroup, const fs::path& job_folder);

// The keeper makes this file when the job has filled a disk.
[[nodiscard]] fs::path out_of_disk_marker(const fs::path& job_folder);

}  // namespace gpu_runner
