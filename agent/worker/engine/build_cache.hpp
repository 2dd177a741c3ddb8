// The layers and cache mounts of an earlier job's builds, on their way into an engine's root.
#pragma once

#include "agent/worker/engine/job_engine.hpp"

namespace gpu_runner::engine {

// For the process in front of the engine. Says whether there was a cache. One that does not fit, or
// that the engine does not start with, is dropped.
[[nodiscard]] bool take_build_cache(JobEngine& engine, CacheChoice choice);

}  // namespace gpu_runner::engine
