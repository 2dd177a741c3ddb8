// Tells Gitea how a task goes, and hears from it when the task is cancelled.
#pragma once

#include "daemon/sources/gitea/task_run.hpp"

namespace gpu_runner {

// Ends when the forge has the whole log and the result, or no longer knows the task. An outage is
// waited out however long it lasts, unless the node is stopping.
Task<> report_task(GiteaConnection& forge, TaskRun& run);

}  // namespace gpu_runner
