// Turns a fetched task into what the workflow engine runs.
#pragma once

#include "daemon/forge/gitea/connection.hpp"
#include "daemon/workflow/request.hpp"

namespace gpu_runner {

struct TaskPayload {
  // Of exactly one job.
  Workflow workflow;
  // Without a router.
  RunRequest request;
  // How many entries the job has under `steps:`.
  int steps = 0;
};

[[nodiscard]] Result<TaskPayload> read_task_payload(const Value& fetched,
                                                    const GiteaConnection& forge);

// Asks the forge for the repository's id if the event lacks it, as that of a schedule can. Without
// an answer the job gets stores apart from the repository's other jobs.
Task<Result<>> identify_repository(Job& job, const GiteaConnection& forge);

}  // namespace gpu_runner
