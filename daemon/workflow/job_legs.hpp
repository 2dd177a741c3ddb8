// Runs the legs of one job: max-parallel, fail-fast, and the calls of reusable workflows.
#pragma once

#include "daemon/workflow/job_graph.hpp"

namespace gpu_runner {

// `interrupter` is the job's own: a leg that fails raises it for the others.
Task<Tally> run_job_legs(RunServices& run, const Frame& frame, const JobDefinition& job,
                         const Scope& scope, Interrupter& interrupter);

}  // namespace gpu_runner
