// The kernel's limits on each process, by the names that `docker --ulimit` has for them.
#pragma once

#include "agent/contract/spec.hpp"
#include "support/error.hpp"

namespace gpu_runner {

// Lowered to what this process is able to grant.
[[nodiscard]] Ulimit attainable(Ulimit wanted);

// Sets the soft and the hard limit.
[[nodiscard]] Result<> set_ulimit(const Ulimit& limit);

}  // namespace gpu_runner
