// How a runner describes itself and its machine to GitHub.
#pragma once

#include <string>
#include <string_view>

namespace gpu_runner {

#ifdef __aarch64__
inline constexpr std::string_view github_architecture = "ARM64";
#else
inline constexpr std::string_view github_architecture = "X64";
#endif

// Such as "Linux 6.1.0".
[[nodiscard]] std::string os_description();

// Such as "node7 (PID: 1234)".
[[nodiscard]] std::string session_owner();

}  // namespace gpu_runner
