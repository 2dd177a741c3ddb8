// The name of this machine.
#pragma once

#include <string>

namespace gpu_runner {

[[nodiscard]] std::string host_name();

}  // namespace gpu_runner
