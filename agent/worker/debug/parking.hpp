// The worker's part of parking: packing the workspace without the job's secrets, and unpacking it.
#pragma once

#include "agent/log/job_log.hpp"
#include "agent/worker/debug/session/status.hpp"
#include "agent/worker/debug/shell/shell_command.hpp"

namespace gpu_runner::debug {

// A failure as it was, to open a shell in later.
struct ParkedFailure {
  ShellContext context;
  Situation situation;
  // The job's `container`, evaluated.
  Value container;
};

// After the post steps, which take the checkout's credentials away. The temporary folder, with the
// steps' scripts and command files, and the home folder are left behind.
[[nodiscard]] Result<> park(const ParkedFailure& failure, const JobFacts& facts, const JobLog& log,
                            const Fd& broker);

[[nodiscard]] Result<ParkedFailure> unpark(const Fd& files, const JobFacts& facts, Place& place);

}  // namespace gpu_runner::debug
