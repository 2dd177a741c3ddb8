// The one loop that runs a list of steps: a job's, or a composite action's.
#pragma once

#include <semaphore>

#include "agent/worker/steps/step_run.hpp"

namespace gpu_runner {

struct ScheduledStep {
  StepNode* node = nullptr;
  Stage stage = Stage::main;
  // In the journal. The steps of a composite action log under their caller's instead.
  int number = 0;
};

// The steps of `list` that have this stage, in the order in which they run, not yet numbered.
[[nodiscard]] std::vector<ScheduledStep> schedule(const StepList& list, Stage stage);

// Gives the worst conclusion. No background step is left running.
Outcome run_steps(StepServices& services, StepFrame& frame,
                  const std::vector<ScheduledStep>& steps);

// Steps that run beside the others, each on a thread, and the steps that wait for or cancel them.

// Whether no later wait or cancel step names one of the background steps.
[[nodiscard]] bool has_unawaited_background_step(const std::vector<Step>& steps);

}  // namespace gpu_runner
