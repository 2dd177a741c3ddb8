// Holds a YAML tree against a schema table, and turns it into a template.
#pragma once

#include <string_view>

#include "protocol/workflow/errors.hpp"
#include "protocol/workflow/schema.hpp"
#include "protocol/workflow/workflow.hpp"
#include "protocol/workflow/yaml.hpp"

namespace gpu_runner {

// In the result, scalars have the type that their rule wants, and a condition is a whole
// expression. A faulty value is absent and a faulty key is gone, so that the rest can still be
// checked. `text` is what `root` was parsed from.
[[nodiscard]] Template check_schema(const YamlNode& root, std::string_view text,
                                    const schema::Rule& rule, Dialect dialect, Findings& findings);

}  // namespace gpu_runner
