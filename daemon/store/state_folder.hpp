// The folder that holds everything stored. docs/architecture.md lists its content.
#pragma once

#include "support/files.hpp"

namespace gpu_runner {

// Creates the folder if it is missing, and refuses one that a newer release has written.
[[nodiscard]] Result<> open_state_folder(const fs::path& folder);

}  // namespace gpu_runner
