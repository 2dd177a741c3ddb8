// Keeps this release from changing what a later one has stored.
#pragma once

#include "support/files.hpp"

namespace gpu_runner {

// Fails if `file` is a JSON document whose "format" is above `newest`. One that is missing or
// damaged may be replaced.
[[nodiscard]] Result<> refuse_if_newer(const fs::path& file, int newest);

}  // namespace gpu_runner
