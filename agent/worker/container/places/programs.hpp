// Runs one program of a step in the job's container.
#pragma once

#include "agent/common/engine/client.hpp"
#include "agent/worker/container/places/stopper.hpp"
#include "support/process.hpp"

namespace gpu_runner::container {

// As Place::run(), for a command in the container's terms. It fills in the mark and the leader.
[[nodiscard]] Result<int> exec_step(const Engine& engine, StepProcesses step, Command command,
                                    const LineSink& output, const StopCheck& should_stop);

}  // namespace gpu_runner::container
