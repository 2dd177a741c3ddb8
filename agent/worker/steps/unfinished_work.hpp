// The node cannot check the entries of cache.folders, nor what a pull request adds to a volume. A
// job that succeeds may still have left one half written.
#pragma once

#include <sys/types.h>

#include "agent/log/job_log.hpp"
#include "agent/worker/job/facts.hpp"

namespace gpu_runner {

// Whether the process has a file in such a place open for writing, or works in a folder there.
[[nodiscard]] bool writes_to_unchecked_cache(const JobFacts& facts, pid_t process);

// For a job that succeeds. Says nothing unless there are such places and work was left unfinished.
void explain_unfinished_work(const JobFacts& facts, StepLog& log);

}  // namespace gpu_runner
