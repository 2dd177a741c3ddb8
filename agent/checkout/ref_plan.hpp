// Which refs a checkout leaves: those that the fetch of the real action would.
#pragma once

#include <string>
#include <vector>

#include "agent/checkout/settings.hpp"
#include "agent/git/refs.hpp"

namespace gpu_runner {

struct RefPlan {
  std::string commit;
  // The short name of the local branch; empty for a detached HEAD.
  std::string branch;
  git::Refs refs;
  // Older refs whose names start with one of these go, as with `git fetch --prune`.
  std::vector<std::string> pruned;
};

// `ref` and `commit` are the full name, if any, and the commit that the mirror resolved.
[[nodiscard]] RefPlan plan_refs(const CheckoutSettings& settings, const std::string& ref,
                                const std::string& commit, const git::Refs& mirror);

// The refs of a reused repository after the checkout, but for the new local branch.
[[nodiscard]] git::Refs merge_refs(git::Refs old, const RefPlan& plan);

}  // namespace gpu_runner
