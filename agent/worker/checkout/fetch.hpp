// What the real action fetches, and what it then checks out.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "agent/worker/checkout/settings.hpp"

namespace gpu_runner {

struct Refspec {
  // A commit, a ref's full name, or the start of such names followed by "*".
  std::string source;
  // Empty for none.
  std::string target;
};

using Refspecs = std::vector<Refspec>;
using Fetch = std::function<Result<>(const Refspecs&)>;

struct Target {
  std::string commit;
  // The full name on the server of the ref that was meant, if any.
  std::string ref;
  // What `git checkout` is given: a ref of the workspace, or the commit.
  std::string name;
  // The short name of the local branch; empty for a detached HEAD.
  std::string branch;
};

// Those of the first fetch, which is mostly the only one.
[[nodiscard]] Refspecs first_refspecs(const CheckoutSettings& settings);

// The git command, from "fetch" on.
[[nodiscard]] std::vector<std::string> fetch_arguments(const CheckoutSettings& settings,
                                                       const Refspecs& refspecs);

// Calls `fetch` as the action calls git. `settings` must name a ref or a commit.
[[nodiscard]] Result<Target> fetch_target(const CheckoutSettings& settings, const Fetch& fetch);

// The same with git itself, from origin. Without a ref or commit it takes the default branch.
[[nodiscard]] Result<Target> fetch_with_git(const CheckoutTask& task, CheckoutSettings settings);

// What the workspace calls a ref of the server.
[[nodiscard]] std::string name_in_workspace(const std::string& ref);

[[nodiscard]] Failure tag_has_moved(const CheckoutSettings& settings);

}  // namespace gpu_runner
