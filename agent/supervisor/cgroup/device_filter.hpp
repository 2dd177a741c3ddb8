// Has the kernel refuse a cgroup, and all below it, every device but the job's.
#pragma once

#include "agent/contract/spec.hpp"
#include "support/files.hpp"

namespace gpu_runner::cgroups {

// With a BPF program, which lasts as long as the cgroup.
[[nodiscard]] Result<> filter_devices_v2(const fs::path& folder, const JobResources& resources);

// The cgroup must have no children yet.
[[nodiscard]] Result<> filter_devices_v1(const fs::path& folder, const JobResources& resources);

}  // namespace gpu_runner::cgroups
