// AMD GPUs, from the topology that the kernel's KFD driver publishes.
#pragma once

#include "daemon/gpu/machine.hpp"
#include "support/files.hpp"

namespace gpu_runner {

// `topology` holds nodes/. Each partition of a GPU counts as a GPU. `numa` is the number of the
// KFD node of the nearest CPU, which is the system's wherever NUMA numbers have no gaps.
[[nodiscard]] FoundGpus read_kfd_topology(const fs::path& topology);

// Those of this machine that the ROCm runtime would see.
[[nodiscard]] FoundGpus find_amd_gpus();

}  // namespace gpu_runner
