// NVIDIA GPUs, from the driver's management library.
#pragma once

#include <chrono>

#include "daemon/gpu/found_gpus.hpp"

namespace gpu_runner {

// Finds nothing, and says nothing, on a machine without the driver. A driver that has not answered
// within `timeout` is left behind on a thread of its own.
[[nodiscard]] FoundGpus find_nvidia_gpus(std::chrono::milliseconds timeout);

}  // namespace gpu_runner
