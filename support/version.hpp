// The version of this build.
#pragma once

#include <string_view>

namespace gpu_runner {

[[nodiscard]] std::string_view version();
// Abbreviated, or "unknown" for a build outside a git checkout.
[[nodiscard]] std::string_view version_commit();

}  // namespace gpu_runner
