// The course of one stage of one step, from its `env` to its result.
#pragma once

#include "agent/worker/steps/step_run.hpp"

namespace gpu_runner {

// Before and after continue-on-error.
struct StepResult {
  Outcome outcome = Outcome::success;
  Outcome conclusion = Outcome::success;
};

enum class StepDecision { run, skip, bad_env, bad_condition };

// Evaluates `env`, the name and `if`, and opens the step's part of the log.
[[nodiscard]] StepDecision begin_step(StepRun& run);

[[nodiscard]] StepResult execute_step(StepRun& run);

// For a step that does not run.
[[nodiscard]] StepResult result_of(StepDecision decision);

// Records the result in the `steps` context, and closes the step's part of the log.
void end_step(StepRun& run, const StepResult& result);

}  // namespace gpu_runner
