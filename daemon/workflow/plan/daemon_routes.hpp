// Where the daemon would run a planned job, if that is not where `run` does.
#pragma once

#include <string>
#include <vector>

#include "daemon/queue/pool.hpp"
#include "daemon/workflow/plan/plan.hpp"

namespace gpu_runner {

// How the daemon meets one forge.
struct ForgeRouting {
  // Empty for a node that is not registered yet.
  std::string url;
  // The registration's.
  Labels labels;
  // For lasting runners on GitHub, the name of each one's pool. GitHub alone chooses among them.
  std::vector<std::string> runner_pools;
};

// One sentence for each forge on which the job would get another pool than `job.pool`, or none.
[[nodiscard]] std::vector<std::string> describe_daemon_routes(
    const PlannedJob& job, const std::vector<Pool>& pools, const std::vector<ForgeRouting>& forges);

}  // namespace gpu_runner
