// Prepares the layers and cache mounts of a job's builds for the next job, as root of the store's
// ids.
#pragma once

#include <string>
#include <vector>

#include "agent/common/engine/host_engine.hpp"
#include "support/error.hpp"

namespace gpu_runner::engine {

// Moves what is worth keeping from the folder of an engine that has ended to cache_in_transit,
// without containers and names of images. The folder is the caller's root. Gives those of the
// store's layers in `granted` that it rests on.
[[nodiscard]] Result<std::vector<std::string>> pack_build_cache(Kind kind,
                                                                std::vector<std::string> granted);

}  // namespace gpu_runner::engine
