// The step "Set up job".
#pragma once

#include "agent/worker/steps/step_run.hpp"

namespace gpu_runner {

// Makes the workspace, evaluates the job's `env`, containers and `defaults`, and downloads its
// actions.
[[nodiscard]] Result<JobState> set_up_job(StepServices& services, StepList& steps, StepLog& log);

}  // namespace gpu_runner
