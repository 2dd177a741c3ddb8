// How the runner's refusals can be told from the engine's errors, whichever client prints them.
#pragma once

#include <string_view>

namespace gpu_runner::engine {

constexpr std::string_view refusal_mark = "refused by gpu-runner: ";

// For the verdict of a job whose step failed after one.
constexpr std::string_view refusal_verdict =
    "The settings of the job's pool refused a request for a container; the step's log says which.";

// The start of every error that keeps a job from having an engine.
constexpr std::string_view no_engine_mark = "The node cannot give this job a container engine";
constexpr std::string_view no_engine_verdict = "The node's container engine could not do its part.";

}  // namespace gpu_runner::engine
