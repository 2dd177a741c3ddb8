// What LocalPlace::run() does, for a program that is no step's.
#pragma once

#include <chrono>

#include "agent/worker/job/place.hpp"

namespace gpu_runner {

[[nodiscard]] Result<int> run_locally(const Command& command, const OutputSink& output,
                                      const StopCheck& should_stop,
                                      std::chrono::milliseconds stop_grace);

}  // namespace gpu_runner
