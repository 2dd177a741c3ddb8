// Renews and completes a job at the run service.
#pragma once

#include "protocol/github/job/services.hpp"

namespace gpu_runner {

[[nodiscard]] std::shared_ptr<JobControl> open_run_service(GitHubCaller caller, JobAddress address);

// Adds what marks a background or control step, in the words of the run and results services.
void add_background_traits(const StepTraits& traits, Object& step);

}  // namespace gpu_runner
