// Runs a workflow's jobs, each when those that it needs have ended, and the legs of each.
#pragma once

#include <cstddef>

#include "daemon/workflow/called_files.hpp"
#include "daemon/workflow/dispatcher.hpp"
#include "daemon/workflow/report.hpp"

namespace gpu_runner {

// What all workflows of a run share.
struct RunServices {
  Executor executor;
  Dispatcher& dispatcher;
  const CalledFiles& called_files;
  // Counted against max_run_legs.
  std::size_t legs = 0;
};

// The tally's `outputs` is the `jobs` context: each job's result and outputs, by its key.
Task<Tally> run_job_graph(RunServices& run, const Frame& frame, Interrupter& interrupter);

}  // namespace gpu_runner
