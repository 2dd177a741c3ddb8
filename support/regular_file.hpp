// Opening a path that a job chose, where a FIFO or a device could block a reader for good.
#pragma once

#include <string>

#include "support/files.hpp"

namespace gpu_runner {

// For reading. Follows links; anything but a regular file is an error.
[[nodiscard]] Result<Fd> open_regular_file(const fs::path& path);

[[nodiscard]] Result<std::string> read_regular_file(const fs::path& path, std::size_t limit);

}  // namespace gpu_runner
