#include "daemon/node/permission.hpp"

#include <algorithm>

#include "daemon/node/scheduler/shares.hpp"
#include "daemon/queue/queue.hpp"

namespace gpu_runner {

Result<> check_repository(const Settings& settings, const Pool& pool, const Job& job) {
  const auto& patterns = pool_settings(settings, pool.name).repositories;
  if (patterns.empty() || matches_repository(patterns, full_repository_name(job))) return {};
  return fail(
      "the repository {} may not use the pool '{}'; name another pool in runs-on, or ask the "
      "node's operator to add it to the pool's `repositories`",
      job.contexts["github"]["repository"].string(), pool.name);
}

Result<> check_permission(const Settings& settings, const Pool& pool, const Job& job) {
  const int most = share_of(settings.shares, full_repository_name(job)).max_gpus;
  if (most == 0 || pool.gpus <= most) return check_repository(settings, pool, job);
  return fail(
      "the pool '{}' has {} GPUs, but the repository {} may have only {} at once; name a smaller "
      "pool in runs-on, or ask the node's operator to raise its share's `max_gpus`",
      pool.name, pool.gpus, job.contexts["github"]["repository"].string(), most);
}

const Pool* choose_permitted_pool(const Settings& settings, const std::vector<Pool>& pools,
                                  const Job& job, const Pool* offered) {
  if (job.labels.empty() || check_repository(settings, *offered, job)) return offered;
  const Labels labels = labels_of_pool(*offered, job.labels);
  const auto other = std::ranges::find_if(pools, [&](const Pool& pool) {
    return pool.gpus == offered->gpus && pool.group == offered->group && has_labels(pool, labels) &&
           check_repository(settings, pool, job);
  });
  return other == pools.end() ? offered : &*other;
}

}  // namespace gpu_runner
