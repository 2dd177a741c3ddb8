// The metrics that tell how the node is now.
#pragma once

#include <string>

#include "daemon/app/web/exposition.hpp"
#include "protocol/value/value.hpp"
#include "support/files.hpp"

namespace gpu_runner::web {

// Why the node takes no jobs, in words that anyone may read. Empty if it is ready, however busy.
[[nodiscard]] std::string obstacle_to_jobs(const Value& snapshot);

// Blocks.
void write_gauges(Exposition& text, const Value& snapshot, const fs::path& state_folder,
                  Naming naming);

}  // namespace gpu_runner::web
