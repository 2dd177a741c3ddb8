// Fits UTF-8 text into columns. Every character counts as one column.
#pragma once

#include <cstddef>
#include <string>
#include <string_view>

namespace gpu_runner {

[[nodiscard]] std::size_t character_count(std::string_view text);

// Cuts the middle, as a name's end tells the legs of a matrix apart.
[[nodiscard]] std::string shortened(std::string_view text, std::size_t limit);

// A name from a job, which gets neither a line nor a colour of its own, nor the table's width.
[[nodiscard]] std::string name_cell(std::string_view name);

}  // namespace gpu_runner
