// How values convert and compare, beyond what expression.hpp offers. Letter case, white space and
// lengths are as .NET has them.
#pragma once

#include <compare>
#include <string>
#include <string_view>

#include "protocol/value/value.hpp"

namespace gpu_runner {

// Each letter in upper case, for comparing. Invalid bytes stay as they are.
[[nodiscard]] std::string fold_case(std::string_view text);

// The bytes of the white space character that starts `text`, or 0.
[[nodiscard]] std::size_t white_space_size(std::string_view text);
[[nodiscard]] std::string_view skip_white_space(std::string_view text);

// Positions and limits count UTF-16 units.
[[nodiscard]] std::size_t utf16_length(std::string_view text);

// Blank text is 0, and text that is no number is NaN.
[[nodiscard]] double parse_number(std::string_view text);

[[nodiscard]] bool is_collection(const Value& value);

// Strings compare without case, and unlike scalars as numbers. A collection has no order.
[[nodiscard]] std::partial_ordering compare_values(const Value& left, const Value& right);

// As compare_values(), but a collection equals itself.
[[nodiscard]] bool values_equal(const Value& left, const Value& right);

}  // namespace gpu_runner
