// What NVIDIA's driver says about its cards, their NVLinks and their MIG instances.
#pragma once

#include "daemon/gpu/found_gpus.hpp"
#include "support/error.hpp"

namespace gpu_runner::health::nvml {

constexpr const char* control_node = "/dev/nvidiactl";
constexpr const char* unified_memory_node = "/dev/nvidia-uvm";

// Only for the monitor. Finds nothing on a machine without the driver.
[[nodiscard]] Result<FoundGpus> list_gpus();

}  // namespace gpu_runner::health::nvml
