// The kernel's limits on each process, by the names that `docker --ulimit` has for them.
#pragma once

#include <cstdint>
#include <string>

#include "support/error.hpp"

namespace gpu_runner {

struct Ulimit {
  // As `docker --ulimit` names it: "memlock", "nofile".
  std::string name;
  // -1 for unlimited.
  std::int64_t value = -1;
};

// Lowered to what this process is able to grant.
[[nodiscard]] Ulimit attainable(Ulimit wanted);

// Sets the soft and the hard limit.
[[nodiscard]] Result<> set_ulimit(const Ulimit& limit);

}  // namespace gpu_runner
