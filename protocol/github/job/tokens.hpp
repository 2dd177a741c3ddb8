// The two encodings inside a job message: template tokens and context data.
#pragma once

#include "protocol/job/template.hpp"

namespace gpu_runner {

// JSON null gives an absent template.
[[nodiscard]] Result<Template> read_template_token(const Value& token);

[[nodiscard]] Result<Value> read_context_data(const Value& data);

// The position in `names` of an enum's value, which may be its number or its name in any letter
// case. -1 for anything else.
[[nodiscard]] int read_enum(const Value& value, std::initializer_list<std::string_view> names);

}  // namespace gpu_runner
