// Fetches every workflow that a run calls before its first job starts, as a forge does.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "daemon/workflow/workflow_run.hpp"

namespace gpu_runner {

class CalledFiles {
 public:
  // Sets `call->workflow` of every job, at every depth.
  Task<Result<>> load(Workflow& workflow, const RunRequest& request, WorkflowFetcher& fetcher);

  // What the location's ref stood for when it was first fetched.
  [[nodiscard]] std::string commit_of(const WorkflowLocation& location) const;

 private:
  // The files that are named by those at hand and are not fetched yet.
  Result<std::vector<ActionReference>> link(Workflow& workflow, Dialect dialect) const;

  std::map<std::string, Result<std::string>> texts_;
  std::map<std::string, std::string> commits_;
};

}  // namespace gpu_runner
