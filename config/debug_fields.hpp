// The rows of the schema for the [debug] table.
#pragma once

#include "config/schema.hpp"

namespace gpu_runner {

[[nodiscard]] std::vector<Setting> debug_schema(DebugSettings& debug);

}  // namespace gpu_runner
