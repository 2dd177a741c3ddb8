// Which refs a checkout leaves: those that the fetch of the real action would.
#pragma once

#include <string>
#include <vector>

#include "agent/checkout/settings.hpp"
#include "agent/git/refs.hpp"

namespace gpu_runner {

struct RefPlan {
  std::string commit;
  // The full name of the ref that was meant, if any. For a submodule, its default branch.
  std::string ref;
  // The short name of the local branch; empty for a detached HEAD.
  std::string branch;
  git::Refs refs;
  // Older refs whose names start with one of these go, as with `git fetch --prune`.
  std::vector<std::string> pruned;
};

// `ref` and `commit` are the full name, if any, and the commit that the mirror resolved.
[[nodiscard]] RefPlan plan_refs(const CheckoutSettings& settings, const std::string& ref,
                                const std::string& commit, const git::Refs& mirror);

// For a submodule: what `git clone` fetches at this depth, with HEAD detached at the commit.
[[nodiscard]] Result<RefPlan> plan_clone(const CheckoutSettings& settings, git_repository* mirror,
                                         const std::string& default_branch);

// What the workspace calls a ref of the server.
[[nodiscard]] std::string name_in_workspace(const std::string& ref);

[[nodiscard]] Failure tag_has_moved(const CheckoutSettings& settings);

// The refs of a reused repository after the checkout, but for the new local branch.
[[nodiscard]] git::Refs merge_refs(git::Refs old, const RefPlan& plan);

}  // namespace gpu_runner
