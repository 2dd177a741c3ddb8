// Which repository may use which pool.
#pragma once

#include <vector>

#include "config/settings.hpp"
#include "daemon/queue/pool.hpp"
#include "protocol/job/job.hpp"

namespace gpu_runner {

// The errors are for the job's log, so they name no other repository.
[[nodiscard]] Result<> check_repository(const Settings& settings, const Pool& pool, const Job& job);

// The same, and whether the job could ever start within its share's max_gpus.
[[nodiscard]] Result<> check_permission(const Settings& settings, const Pool& pool, const Job& job);

// `offered`, unless the job may not use it but may use another of its size and runner group that
// its labels fit as well.
[[nodiscard]] const Pool* choose_permitted_pool(const Settings& settings,
                                                const std::vector<Pool>& pools, const Job& job,
                                                const Pool* offered);

}  // namespace gpu_runner
