// The repository in the workspace: making or reusing it, and setting its refs and HEAD.
#pragma once

#include <string>

#include "agent/checkout/ref_plan.hpp"

namespace gpu_runner {

struct Clone {
  git::Repository repository;
  // Then its folder holds nothing else.
  bool is_new = false;
};

// Reuses the repository in `settings.folder` if its origin is `origin_url` and it is sound; else
// empties the folder and starts anew. Either way it borrows the objects of `mirror`, if any.
[[nodiscard]] Result<Clone> prepare_clone(const CheckoutSettings& settings,
                                          const std::string& origin_url, const fs::path& mirror,
                                          const Progress& log);

// Sets the refs, the local branch with its upstream, and HEAD.
[[nodiscard]] Result<> apply_refs(git_repository* repository, const RefPlan& plan);

// For a submodule: adds what `git clone` leaves besides, for the default branch.
[[nodiscard]] Result<> finish_as_clone(const CheckoutSettings& settings, const RefPlan& plan);

}  // namespace gpu_runner
