// Tells Gitea how a task goes, and hears from it when the task is cancelled.
#pragma once

#include "daemon/forge/gitea/task_run.hpp"

namespace gpu_runner {

// Stops the task if the forge has ended it while no daemon was there. False if there was no answer.
Task<bool> hear_of_cancel(GiteaConnection& forge, TaskRun& run);

// True once the forge has the whole log and the result, or no longer knows the task. An outage is
// waited out however long it lasts, unless that alone would keep the daemon from ending.
Task<bool> report_task(GiteaConnection& forge, TaskRun& run);

}  // namespace gpu_runner
