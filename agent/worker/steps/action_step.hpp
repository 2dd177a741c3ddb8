// Runs one stage of a `uses:` step.
#pragma once

#include "agent/worker/steps/step_run.hpp"

namespace gpu_runner {

[[nodiscard]] Result<Outcome> run_action(StepRun& run);

}  // namespace gpu_runner
