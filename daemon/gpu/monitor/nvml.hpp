// The monitor's one session with NVIDIA's library, and the cards, links and instances that it
// lists.
#pragma once

#include "daemon/gpu/machine.hpp"
#include "daemon/gpu/monitor/nvml_api.hpp"
#include "support/error.hpp"

namespace gpu_runner::health::nvml {

constexpr const char* library_name = "libnvidia-ml.so.1";

// For any thread. After a failure, the next call tries again. Ends the process if an update has
// replaced the library: only a new monitor meets the mismatch that jobs now meet.
[[nodiscard]] Result<const Api*> open_library();

// With the cause and remedy of any status but success.
[[nodiscard]] Result<> check(const Api& api, Status status);

constexpr const char* control_node = "/dev/nvidiactl";
constexpr const char* unified_memory_node = "/dev/nvidia-uvm";

// Only for the monitor. Finds nothing on a machine without the driver.
[[nodiscard]] Result<FoundGpus> list_gpus();

}  // namespace gpu_runner::health::nvml
