// Keeps a stored folder from being evicted while it is in use, and records when it last was.
//
// The lock is a flock() on the file NAME.use beside the folder.
#pragma once

#include "support/files.hpp"

namespace gpu_runner {

[[nodiscard]] fs::path use_file(const fs::path& folder);

// Any number may hold it. The folder need not exist yet.
[[nodiscard]] Result<Fd> use_folder(const fs::path& folder);

}  // namespace gpu_runner
