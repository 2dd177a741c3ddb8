// Holds one call of a reusable workflow against what that workflow declares.
#pragma once

#include "protocol/workflow/findings.hpp"
#include "protocol/workflow/workflow.hpp"

namespace gpu_runner {

// `job` is one of `caller`, and its `call->workflow` is set. The findings are in the caller's file.
void check_call(const Workflow& caller, const JobDefinition& job, Dialect dialect,
                Findings& findings);

}  // namespace gpu_runner
