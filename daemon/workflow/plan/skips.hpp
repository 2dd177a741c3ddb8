// Which jobs of a workflow would be skipped even if every job that runs succeeded.
#pragma once

#include <map>
#include <string>

#include "daemon/workflow/plan/frames.hpp"

namespace gpu_runner {

// For each job's key the reason, or the empty text if it may run.
[[nodiscard]] std::map<std::string, std::string> find_skips(const PlanFrame& at);

}  // namespace gpu_runner
