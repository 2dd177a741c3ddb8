// Tells one run of the kernel from the next.
#pragma once

#include <string>

namespace gpu_runner {

// Empty where /proc is missing.
[[nodiscard]] std::string boot_id();

}  // namespace gpu_runner
