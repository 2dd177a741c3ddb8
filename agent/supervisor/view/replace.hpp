// Gives a file of the host other content for one job.
#pragma once

#include "support/files.hpp"

namespace gpu_runner {

// By a read-only mount. It may be run if `mode` says so.
[[nodiscard]] Result<> cover_file(const fs::path& file, std::string_view content,
                                  mode_t mode = 0644);

}  // namespace gpu_runner
