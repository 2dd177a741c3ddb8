// The step "Complete job".
#pragma once

#include "agent/worker/steps/step_run.hpp"

namespace gpu_runner {

// Evaluates the job's outputs, ends the processes that are left, and gives the agent's last record.
// The node ends the step.
[[nodiscard]] StepsEnded complete_job(StepServices& services, JobState& job, const Object& results,
                                      int number);

// Logs why the job was stopped, unless someone simply cancelled it.
void explain_interruption(const Job& job, StepLog& log);

}  // namespace gpu_runner
