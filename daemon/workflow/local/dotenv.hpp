// Reads NAME=VALUE files in the common dotenv form.
#pragma once

#include <string_view>

#include "protocol/value/value.hpp"
#include "support/error.hpp"

namespace gpu_runner {

// Takes comments, `export`, and quoted values that may span lines; \n, \r, \t, \" and \\ count only
// in double quotes. Nothing is expanded. An error gives the line's number and none of its text.
[[nodiscard]] Result<Object> parse_dotenv(std::string_view text);

// Letters, digits, '_' and '-'.
[[nodiscard]] bool is_variable_name(std::string_view text);

}  // namespace gpu_runner
