// The process that answers one job's cache and artifact clients.
#pragma once

#include "agent/contract/entry_points.hpp"
#include "agent/contract/spec.hpp"
#include "support/fd.hpp"

namespace gpu_runner::actions_cache {

// Until `job` is readable.
[[nodiscard]] Result<> serve(const HostSpec& spec, const CacheStart& start, const Fd& listener,
                             const Fd& job);

}  // namespace gpu_runner::actions_cache
