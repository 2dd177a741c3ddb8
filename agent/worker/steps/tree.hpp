// A job's steps as a tree: a composite action's steps hang below the step that uses it.
#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "agent/worker/actions/library.hpp"
#include "protocol/job/job.hpp"

namespace gpu_runner {

enum class Stage { pre, main, post };

class StepRun;
struct StepNode;

// What the steps of one list share: the job's own, or those of one use of a composite action.
struct StepList {
  std::vector<std::unique_ptr<StepNode>> nodes;
  // The `steps` context.
  Object results;
  // Those whose post stage is due, in the order in which they started.
  std::vector<StepNode*> posts;
};

// One use of a step, through all its stages.
struct StepNode {
  Step step;
  // Set for a job hook: the script on the host.
  std::string hook;
  // Set for a step of the runner's own, such as "Initialize containers".
  std::function<Result<>(StepRun&)> task;
  // Null for a local action until its step runs.
  std::shared_ptr<const Action> action;
  StepList children;
  // From GITHUB_STATE, for the later stages.
  Object state{KeyCase::exact};
  bool post_is_due = false;
};

[[nodiscard]] StepList make_step_list(const std::vector<Step>& steps);

// Where a step stands, which decides what "$/path" means and how deep it may go.
struct Nesting {
  int depth = 0;
  // The remote action around it, or null.
  const Action* action = nullptr;
};

// Loads the step's action, and below it every action that is not in the workspace.
[[nodiscard]] Result<> load_action(StepNode& node, const Nesting& nesting, ActionLibrary& library,
                                   const Fetching& fetching);
// For every step of the list whose action is not in the workspace, whatever its `if`.
[[nodiscard]] Result<> load_remote_actions(StepList& list, const Nesting& nesting,
                                           ActionLibrary& library, const Fetching& fetching);

[[nodiscard]] bool has_stage(const StepNode& node, Stage stage);
[[nodiscard]] std::string condition_of(const StepNode& node, Stage stage);
// The name as far as `scope` lets it be evaluated. Not masked.
[[nodiscard]] std::string name_of(const StepNode& node, Stage stage, const Scope& scope);

}  // namespace gpu_runner
