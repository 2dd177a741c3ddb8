// The monitor's one session with NVIDIA's library. No other process loads it.
#pragma once

#include "daemon/gpu/monitor/nvml_api.hpp"
#include "support/error.hpp"

namespace gpu_runner::health::nvml {

constexpr const char* library_name = "libnvidia-ml.so.1";

// For any thread. After a failure, the next call tries again. Ends the process if an update has
// replaced the library: only a new monitor meets the mismatch that jobs now meet.
[[nodiscard]] Result<const Api*> open_library();

// Whether open_library() got as far as loading it.
[[nodiscard]] bool is_library_loaded();

// With the cause and remedy of any status but success.
[[nodiscard]] Result<> check(const Api& api, Status status);

}  // namespace gpu_runner::health::nvml
