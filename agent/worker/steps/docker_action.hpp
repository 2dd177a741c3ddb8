// Runs one stage of a Docker action, in a container of its own.
#pragma once

#include "agent/worker/steps/step_run.hpp"

namespace gpu_runner {

// `variables` holds those for its inputs and its state. `entrypoint` is the manifest's, if any.
[[nodiscard]] Result<Outcome> run_docker_action(StepRun& run, const Object& inputs,
                                                const Object& variables, std::string entrypoint);

}  // namespace gpu_runner
