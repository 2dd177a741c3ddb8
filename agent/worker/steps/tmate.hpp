// mxschmitt/action-tmate, built in: its inputs and outputs, on the runner's own sessions.
#pragma once

#include "agent/worker/steps/step_run.hpp"

namespace gpu_runner::debug {

[[nodiscard]] Result<Outcome> run_tmate(StepRun& run, const Object& inputs);

}  // namespace gpu_runner::debug
