// The environment of a step's process.
#pragma once

#include "agent/worker/job/facts.hpp"

namespace gpu_runner {

// Lowest precedence first: the host's, the `env` context, `variables` (INPUT_*, STATE_*), and the
// defaults that come from the `github` and `runner` contexts. A null value unsets.
[[nodiscard]] Environment step_environment(const JobFacts& facts, Environment environment,
                                           const Object& contexts, const Object& variables);

// The INPUT_* variable of an action's input.
[[nodiscard]] std::string input_variable(std::string_view name);

}  // namespace gpu_runner
