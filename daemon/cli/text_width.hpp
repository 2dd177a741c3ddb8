// Fits UTF-8 text into columns. Every character counts as one column.
#pragma once

#include <cstddef>
#include <string>
#include <string_view>

namespace gpu_runner {

[[nodiscard]] std::size_t character_count(std::string_view text);

// Cuts the middle, as a name's end tells the legs of a matrix apart.
[[nodiscard]] std::string shortened(std::string_view text, std::size_t limit);

}  // namespace gpu_runner
