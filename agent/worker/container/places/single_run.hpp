// A container that runs one program and goes: a stage of a Docker action.
#pragma once

#include "agent/common/engine/client.hpp"
#include "agent/log/job_log.hpp"
#include "agent/worker/container/api/request.hpp"
#include "agent/worker/container/places/stopper.hpp"

namespace gpu_runner::container {

// Gives the exit status.
[[nodiscard]] Result<int> run_once(const Engine& engine, const Request& request, StepLog& log,
                                   const LineSink& output, const StopCheck& should_stop);

}  // namespace gpu_runner::container
