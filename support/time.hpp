// Wall-clock times as the journal and the forges carry them.
#pragma once

#include <chrono>
#include <string>

namespace gpu_runner {

using Timestamp = std::chrono::sys_time<std::chrono::microseconds>;
using Milliseconds = std::chrono::milliseconds;

[[nodiscard]] Timestamp now();

// Such as 2026-03-01T12:00:00.123456Z.
[[nodiscard]] std::string to_rfc3339(Timestamp time);

// For people: "0.4s", "12s", "3m05s", "2h10m".
[[nodiscard]] std::string describe_duration(std::chrono::microseconds duration);

}  // namespace gpu_runner
