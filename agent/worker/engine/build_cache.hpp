// The layers and cache mounts of an earlier job's builds, on their way into an engine's root and
// out of it. All of this rests on the engines' layouts, and none of it runs as the host's root.
#pragma once

#include "agent/worker/engine/job_engine.hpp"

namespace gpu_runner::engine {

// In the engine's folder: a cache that has arrived or is about to leave. Where it cannot be moved
// there, it is shown under this name in engine_place.
constexpr const char* cache_in_transit = "build-cache";
// In the engine's folder: the job has something to keep.
constexpr const char* cache_marker = "has-build-cache";

// The byte that goes to Errand::build_cache, and the one that comes back if there is a cache.
enum class CacheChoice : char { same_job = 's', any_job = 'a' };
enum class CacheDelivery : char { moved = 'm', shown = 's' };

// For the process in front of the engine. Says whether there was a cache. One that does not fit, or
// that the engine does not start with, is dropped.
[[nodiscard]] bool take_build_cache(JobEngine& engine, CacheChoice choice);

// Moves what is worth keeping from the folder of an engine that has ended to cache_in_transit,
// without containers and names of images. The folder is the caller's root. Gives those of the
// store's layers in `granted` that it rests on.
[[nodiscard]] Result<std::vector<std::string>> pack_build_cache(Kind kind,
                                                                std::vector<std::string> granted);

}  // namespace gpu_runner::engine
