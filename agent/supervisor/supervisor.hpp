// The agent's main process. It builds the sandbox, holds the job's locks, keeps its time, and forks
// a process for each service and request. It runs no step, and never reads the job.
#pragma once

#include "agent/contract/entry_points.hpp"

namespace gpu_runner {

// Returns an exit status when no process of the job is left.
[[nodiscard]] int supervise(const EntryPoints& entry);

}  // namespace gpu_runner
