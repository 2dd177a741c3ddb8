// NVIDIA GPUs, as a monitor process lists them.
#pragma once

#include <chrono>

#include "daemon/gpu/found_gpus.hpp"

namespace gpu_runner::health {

// Finds nothing, and says nothing, on a machine without the driver. Blocks until the driver has
// answered, or has made no progress for `timeout`.
[[nodiscard]] FoundGpus find_nvidia_gpus(std::chrono::milliseconds timeout);

}  // namespace gpu_runner::health
