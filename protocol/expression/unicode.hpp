// Letter case, white space and lengths as the expression language knows them, which is .NET's way.
#pragma once

#include <string>
#include <string_view>

namespace gpu_runner {

// Each letter in upper case, for comparing. Invalid bytes stay as they are.
[[nodiscard]] std::string fold_case(std::string_view text);

// The bytes of the white space character that starts `text`, or 0.
[[nodiscard]] std::size_t white_space_size(std::string_view text);
[[nodiscard]] std::string_view skip_white_space(std::string_view text);

// Positions and limits count UTF-16 units.
[[nodiscard]] std::size_t utf16_length(std::string_view text);

}  // namespace gpu_runner
