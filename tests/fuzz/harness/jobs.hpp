// What the agent would go on to do with the parts of a job that a reader has accepted.
#pragma once

#include "protocol/job/job.hpp"

namespace gpu_runner::fuzz {

// Has the contexts and functions of a step, with a little in each.
[[nodiscard]] const Scope& sample_scope();

void evaluate_steps(const std::vector<Step>& steps, const Scope& scope);

// Evaluates its templates, and requires that it reaches the agent unchanged.
void check_job(const Job& job);

}  // namespace gpu_runner::fuzz
