// Keeps a run's secrets out of the names and messages that the daemon itself makes.
#pragma once

#include "agent/log/secret_masker.hpp"
#include "protocol/job/job.hpp"

namespace gpu_runner {

// Knows the job's secrets, token and masks.
[[nodiscard]] SecretMasker masker_for(const Job& base);

// With every string in it masked.
[[nodiscard]] Value masked(const Value& value, const SecretMasker& masker);

}  // namespace gpu_runner
