// How values convert and compare, beyond what expression.hpp offers.
#pragma once

#include <compare>
#include <string_view>

#include "protocol/value/value.hpp"

namespace gpu_runner {

// Blank text is 0, and text that is no number is NaN.
[[nodiscard]] double parse_number(std::string_view text);

[[nodiscard]] bool is_collection(const Value& value);

// Strings compare without case, and unlike scalars as numbers. A collection has no order.
[[nodiscard]] std::partial_ordering compare_values(const Value& left, const Value& right);

// As compare_values(), but a collection equals itself.
[[nodiscard]] bool values_equal(const Value& left, const Value& right);

}  // namespace gpu_runner
