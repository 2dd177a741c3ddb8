// A kept cache makes folders exist that a fresh machine lacks, such as ~/.cargo without cargo. A
// script that takes one for a finished installation or download, or that makes it, would then fail.
#pragma once

#include "agent/log/job_log.hpp"
#include "agent/worker/job/facts.hpp"

namespace gpu_runner {

// Takes out of the job's view the folders that a step's script tests for, or makes with `mkdir`,
// `ln`, `mv`, `cp -r` or `git clone`.
void remove_expected_absent(const JobFacts& facts, StepLog& log);

}  // namespace gpu_runner
