// A Job as a Value, for its way from the daemon to the agent. It holds secrets and is never stored.
#pragma once

#include "protocol/job/job.hpp"

namespace gpu_runner {

[[nodiscard]] Value encode_job(const Job& job);
[[nodiscard]] Job decode_job(const Value& encoded);

}  // namespace gpu_runner
