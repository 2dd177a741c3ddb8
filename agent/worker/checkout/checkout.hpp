// actions/checkout, done natively: the same repository, by way of the node's mirror.
#pragma once

#include <functional>
#include <string>
#include <string_view>

#include "agent/common/mirrors/request.hpp"
#include "protocol/job/job.hpp"

namespace gpu_runner {

struct CheckoutTask {
  // The step's evaluated `with`. An input that is missing takes the action's default.
  Object inputs;
  // What follows the "@" in `uses`. It decides where credentials are kept, as in the real action.
  std::string version;
  // The `github` context, with its token.
  Value github;
  Origin origin;
  // Absolute, as the job sees them. `temp` is RUNNER_TEMP.
  fs::path workspace;
  fs::path temp;
  Store& store;
  Progress log;
  // Hides a text in the job's log from now on.
  std::function<void(std::string_view)> add_mask;
  StopCheck should_stop;
  // For the git program.
  Environment environment;
  bool use_warm_trees = false;
  // Hears how many files a warm tree kept, and how many were written. It may be empty.
  std::function<void(std::int64_t kept, std::int64_t written)> on_warm_tree;
};

struct CheckoutResult {
  // The step's outputs.
  std::string ref;
  std::string commit;
  // For finish_checkout(). Its values are strings, and none is secret.
  Object state;
};

// The main step. Call it as the job's user; checkouts of different paths may run at once.
// A failed checkout leaves no credentials, and needs no post step.
[[nodiscard]] Result<CheckoutResult> run_checkout(const CheckoutTask& task);

// The post step: removes the credentials. Its error should be a warning. An empty state is fine.
[[nodiscard]] Result<> finish_checkout(const Object& state);

}  // namespace gpu_runner
