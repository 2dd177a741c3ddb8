// Between positions in a file and its text. Columns count characters, not bytes.
#pragma once

#include <cstddef>
#include <string_view>

#include "protocol/job/template.hpp"

namespace gpu_runner {

// Empty for a file in UTF-16, whose bytes cannot be shown; otherwise without the byte order mark.
[[nodiscard]] std::string_view showable_text(std::string_view text);

// A position past the end of its line or of the text gives that end.
[[nodiscard]] std::size_t offset_of(std::string_view text, Position position);
[[nodiscard]] Position position_of(std::string_view text, std::size_t offset);

}  // namespace gpu_runner
