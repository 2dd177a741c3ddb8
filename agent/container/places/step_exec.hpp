// Runs one program of a step in the job's container.
#pragma once

#include "agent/container/places/stopper.hpp"
#include "agent/contract/spec.hpp"

namespace gpu_runner::container {

// As Place::run(), for a command in the container's terms. It fills in the mark and the leader.
[[nodiscard]] Result<int> exec_step(const AgentSpec& spec, StepProcesses step, Command command,
                                    const LineSink& output, const StopCheck& should_stop);

}  // namespace gpu_runner::container
