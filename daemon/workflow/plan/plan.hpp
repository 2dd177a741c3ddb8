// Where each job of a workflow would run, as far as that is known before the run.
#pragma once

#include <string>
#include <vector>

#include "daemon/workflow/request.hpp"

namespace gpu_runner {

// A job, one leg of its matrix, or a call. Named as in a JobReport, and likewise free of secrets.
struct PlannedJob {
  std::string id;
  std::string name;
  // Null without a matrix, and where `legs_known` is false.
  Value matrix;
  bool legs_known = true;
  bool is_call = false;
  bool inner_jobs_known = false;
  // As written where they cannot be evaluated.
  std::vector<std::string> labels;
  // Null for a call, and where there is none or it is not known.
  const Pool* pool = nullptr;
  // Why it has no pool or would not run; otherwise empty.
  std::string reason;
};

// In file order, each call before its inner jobs if its workflow is loaded. Fails only if the
// request's inputs do not fit the workflow. RunRequest::only_jobs is left to keep_jobs().
[[nodiscard]] Result<std::vector<PlannedJob>> plan_workflow(const Workflow& workflow,
                                                            const RunRequest& request);

}  // namespace gpu_runner
