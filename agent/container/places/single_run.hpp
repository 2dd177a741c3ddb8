// A container that runs one program and goes: a stage of a Docker action.
#pragma once

#include "agent/container/api/client.hpp"
#include "agent/container/options/request.hpp"
#include "agent/container/places/stopper.hpp"
#include "agent/log/job_log.hpp"

namespace gpu_runner::container {

// Gives the exit status.
[[nodiscard]] Result<int> run_once(const Engine& engine, const Request& request, StepLog& log,
                                   const LineSink& output, const StopCheck& should_stop);

}  // namespace gpu_runner::container
