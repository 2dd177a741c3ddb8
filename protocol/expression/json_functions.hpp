// toJSON() and fromJSON(), whose JSON is not quite the standard's.
#pragma once

#include <string_view>

#include "protocol/value/value.hpp"
#include "support/error.hpp"

namespace gpu_runner {

// Indented by two spaces. Numbers read as they do in any text, NaN and Infinity included.
[[nodiscard]] Result<Value> expression_to_json(const Value& value);

// Like the official runner, also takes single quotes, bare keys, comments, trailing commas and
// line breaks inside strings, all of which workflows rely on.
[[nodiscard]] Result<Value> expression_from_json(std::string_view text);

}  // namespace gpu_runner
