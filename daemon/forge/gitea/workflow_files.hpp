// The workflow files that a task needs beyond the one job that it carries.
#pragma once

#include <functional>
#include <memory>
#include <string>

#include "daemon/forge/gitea/connection.hpp"
#include "daemon/forge/pending_job.hpp"
#include "daemon/workflow/workflow_run.hpp"

namespace gpu_runner {

// Fetches the reusable workflows that a task calls.
// A call that names no server means the forge itself, and only the forge gets the task's token.
// Each file is kept with the pending job: the next daemon must see the same text, though the ref
// has moved or the forge is away.
[[nodiscard]] std::unique_ptr<WorkflowFetcher> make_workflow_fetcher(
    const GiteaConnection& forge, const PendingJob& pending, std::string token,
    std::function<bool()> is_stopped);

// The server leaves keys that it does not know out of a task, so `cache-mode` is read from the
// file.
Task<std::string> read_cache_mode(WorkflowFetcher& fetcher, const RunRequest& request,
                                  std::string job);

}  // namespace gpu_runner
