// Fetches the reusable workflows that a Gitea task calls.
#pragma once

#include <string>

#include "daemon/sources/gitea/connection.hpp"
#include "daemon/workflow/engine.hpp"

namespace gpu_runner {

// A call that names no server means the forge itself, and only the forge gets the task's token.
class GiteaWorkflowFetcher : public WorkflowFetcher {
 public:
  GiteaWorkflowFetcher(const GiteaConnection& forge, std::string token)
      : forge_(forge), token_(std::move(token)) {}

  Task<Result<WorkflowText>> fetch(WorkflowLocation location) override;

 private:
  Task<Result<WorkflowText>> read_through_api(const WorkflowLocation& location) const;
  Task<Result<WorkflowText>> read_through_git(const WorkflowLocation& location) const;

  const GiteaConnection& forge_;
  std::string token_;
};

}  // namespace gpu_runner
