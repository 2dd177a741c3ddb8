// Makes git see only as much history as was asked for, although the mirror has all of it.
#pragma once

#include <set>
#include <string>

#include "agent/checkout/ref_plan.hpp"

namespace gpu_runner {

// Rewrites the repository's "shallow" file as a fetch of `plan` to `depth` commits would; zero is
// for no limit. History also ends where the mirror's does.
[[nodiscard]] Result<> limit_history(git_repository* repository, const fs::path& mirror,
                                     const RefPlan& plan, int depth);

// The commits that a fetch of `tip` to `depth` commits would bring from the mirror.
[[nodiscard]] Result<std::set<std::string>> recent_history(git_repository* mirror,
                                                           const std::string& tip, int depth);

}  // namespace gpu_runner
