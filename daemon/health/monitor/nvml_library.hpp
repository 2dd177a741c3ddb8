// The monitor's one session with NVIDIA's library.
#pragma once

#include "daemon/health/monitor/nvml_health_api.hpp"
#include "support/error.hpp"

namespace gpu_runner::health::nvml {

// For any thread. After a failure, the next call tries again. Ends the process if an update has
// replaced the library: only a new monitor meets the mismatch that jobs now meet.
[[nodiscard]] Result<const Api*> open_library();

// The error for a status that is about the driver as a whole; empty for any other.
[[nodiscard]] std::string driver_error_of(Status status);

}  // namespace gpu_runner::health::nvml
