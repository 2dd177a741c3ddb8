// Who fetches a workflow that is called from another repository.
#pragma once

#include <unistd.h>

#include "config/settings.hpp"

namespace gpu_runner {

// The store's user wherever jobs have a sandbox.
[[nodiscard]] inline uid_t fetching_user(const SandboxSettings& sandbox) {
  if (::geteuid() != 0 || sandbox.isolation == Isolation::none) return ::geteuid();
  return static_cast<uid_t>(sandbox.first_uid);
}

}  // namespace gpu_runner
