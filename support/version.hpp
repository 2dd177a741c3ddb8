// The version of this build.
#pragma once

#include <string_view>

namespace gpu_runner {

[[nodiscard]] std::string_view version();

}  // namespace gpu_runner
