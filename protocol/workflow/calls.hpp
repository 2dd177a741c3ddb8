// Loading the reusable workflows that a workflow calls, and checking each call against its file.
#pragma once

#include <functional>
#include <optional>
#include <string>

#include "protocol/workflow/workflow.hpp"

namespace gpu_runner {

// Levels of workflows, the first caller included, and different files called from one workflow.
constexpr int max_call_depth = 10;
constexpr std::size_t max_called_workflows = 50;
// Jobs at all levels, each as often as it is called. Matrices do not count.
constexpr std::size_t max_jobs_with_calls = 10'000;

// Gives the text of a called file, or nothing to leave that call unloaded and unchecked. The
// reference is remote, or local for a file in the first caller's repository: a local call inside a
// remote workflow has become a remote one. Each file is asked for once.
using WorkflowLoader = std::function<Result<std::optional<std::string>>(const ActionReference&)>;

// Sets `call->workflow` of every job, at every depth, and checks inputs, secrets, permissions,
// the limits and cycles. `dialect` is that of the called files. No error means success.
[[nodiscard]] WorkflowErrors load_called_workflows(Workflow& workflow, const WorkflowLoader& loader,
                                                   Dialect dialect = Dialect::github);

}  // namespace gpu_runner
