// The steps that the runner adds to a job that uses containers.
#pragma once

#include "agent/worker/steps/step_run.hpp"

namespace gpu_runner {

struct ContainerSteps {
  // "Pull" or "Build" for each Docker action that is known by now, and "Initialize containers".
  std::vector<std::unique_ptr<StepNode>> first;
  // "Stop containers", or null.
  std::unique_ptr<StepNode> last;
};

[[nodiscard]] ContainerSteps plan_container_steps(const StepServices& services,
                                                  const StepList& steps);

}  // namespace gpu_runner
