// Runs a `run:` step, or a job hook.
#pragma once

#include "agent/worker/steps/step_run.hpp"

namespace gpu_runner {

[[nodiscard]] Result<Outcome> run_script(StepRun& run);
[[nodiscard]] Result<Outcome> run_hook(StepRun& run);

}  // namespace gpu_runner
