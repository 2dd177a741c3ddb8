// Settings from TOML text. Only parse.cpp includes the TOML library, which is slow to compile.
#pragma once

#include <string_view>

#include "config/settings.hpp"
#include "support/error.hpp"

namespace gpu_runner {

// The error is bad_input, with one line "FILE:LINE:COLUMN: ..." for each mistake, in file order.
[[nodiscard]] Result<Settings> parse_settings(std::string_view text, std::string_view file_name);

}  // namespace gpu_runner
