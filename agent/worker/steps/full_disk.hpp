// Lets a job outwait a full disk on the node.
#pragma once

#include <functional>

#include "agent/worker/steps/step_run.hpp"

namespace gpu_runner {

// Repeats `write`, which makes a step's files, while it fails for that reason and the step is not
// stopped. A job that has used up its pool's `disk` does not wait, as nobody will make room there.
[[nodiscard]] Result<> write_when_there_is_room(StepRun& run,
                                                const std::function<Result<>()>& write);

// The job's result is among what a full disk holds back, so it is worth keeping the GPUs a while.
// For after the last step: it does not wait before it has deleted the job's own files.
[[nodiscard]] Result<> flush_when_there_is_room(JobLog& log, const JobPaths& paths);

}  // namespace gpu_runner
