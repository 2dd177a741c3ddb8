// Values to and from JSON text. Only json.cpp includes the JSON library, which is slow to compile.
#pragma once

#include <string>
#include <string_view>

#include "protocol/value/value.hpp"
#include "support/error.hpp"

namespace gpu_runner {

// Refuses nesting deeper than 256 levels. The error never quotes the text, which may hold secrets.
[[nodiscard]] Result<Value> parse_json(std::string_view text, KeyCase keys = KeyCase::ignored);

enum class JsonLayout { compact, indented };

// Always valid JSON: invalid UTF-8 is repaired, and NaN and the infinities become null.
[[nodiscard]] std::string to_json(const Value& value, JsonLayout layout = JsonLayout::compact);

}  // namespace gpu_runner
