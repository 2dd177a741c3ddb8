// What a scalar means in the core schema of YAML 1.2, where `on` and `yes` are plain strings.
#pragma once

#include <optional>
#include <string_view>

#include "protocol/value/value.hpp"

namespace gpu_runner {

[[nodiscard]] std::optional<bool> parse_yaml_boolean(std::string_view text);
[[nodiscard]] std::optional<double> parse_yaml_number(std::string_view text);

// The value of an unquoted scalar without a tag.
[[nodiscard]] Value plain_scalar(std::string_view text);

// `type` is "null", "bool", "int" or "float". Nothing if the text is not of that type.
[[nodiscard]] std::optional<Value> typed_scalar(std::string_view type, std::string_view text);

}  // namespace gpu_runner
