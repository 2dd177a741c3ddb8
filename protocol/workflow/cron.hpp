// The syntax of a `schedule` entry.
#pragma once

#include <string_view>

namespace gpu_runner {

// Five fields of numbers or names, with `*`, lists, ranges and steps.
[[nodiscard]] bool is_valid_cron(std::string_view text);

}  // namespace gpu_runner
