// Tells this machine from others, and one run of its kernel from the next.
#pragma once

#include <string>

namespace gpu_runner {

[[nodiscard]] std::string host_name();

// Empty where /proc is missing.
[[nodiscard]] std::string boot_id();

}  // namespace gpu_runner
