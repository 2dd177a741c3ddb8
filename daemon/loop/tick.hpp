// Lets what is looked at now and then share the daemon's wake-ups.
#pragma once

#include <chrono>

namespace gpu_runner {

// The time to the clock's next multiple of `period`, which is never zero.
[[nodiscard]] inline std::chrono::milliseconds until_tick(std::chrono::milliseconds period) {
  const auto time = std::chrono::steady_clock::now().time_since_epoch();
  return std::chrono::ceil<std::chrono::milliseconds>(period - time % period);
}

}  // namespace gpu_runner
