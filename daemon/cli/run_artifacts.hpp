// What becomes of the artifacts when `run` ends.
#pragma once

#include "support/files.hpp"

namespace gpu_runner {

// Copies those in `stored` to `wanted`, unless that is empty. Gives the absolute path of the folder
// to tell the user of, or an empty one if the run has made none.
[[nodiscard]] Result<fs::path> deliver_artifacts(const fs::path& stored, const fs::path& wanted);

}  // namespace gpu_runner
