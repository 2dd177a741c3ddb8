// Fetches the reusable workflows that a Gitea task calls.
#pragma once

#include <functional>
#include <string>

#include "daemon/forge/gitea/connection.hpp"
#include "daemon/forge/pending_job.hpp"
#include "daemon/workflow/workflow_run.hpp"

namespace gpu_runner {

// A call that names no server means the forge itself, and only the forge gets the task's token.
// Each file is kept with the pending job: the next daemon must see the same text, though the ref
// has moved or the forge is away.
class GiteaWorkflowFetcher : public WorkflowFetcher {
 public:
  GiteaWorkflowFetcher(const GiteaConnection& forge, const PendingJob& pending, std::string token,
                       std::function<bool()> is_stopped)
      : forge_(forge),
        pending_(pending),
        token_(std::move(token)),
        is_stopped_(std::move(is_stopped)) {}

  Task<Result<WorkflowText>> fetch(WorkflowLocation location) override;

 private:
  Task<Result<WorkflowText>> read_through_api(const WorkflowLocation& location) const;
  Task<Result<WorkflowText>> read_through_git(const WorkflowLocation& location) const;

  const GiteaConnection& forge_;
  const PendingJob& pending_;
  std::string token_;
  std::function<bool()> is_stopped_;
};

}  // namespace gpu_runner
