// The settings for debug sessions, as an agent gets them.
#pragma once

#include "agent/debug/spec.hpp"
#include "config/settings.hpp"

namespace gpu_runner {

[[nodiscard]] debug::Spec make_debug_spec(const DebugSettings& settings);
void add_pool_debugging(debug::Spec& spec, const PoolDebugSettings& pool);

}  // namespace gpu_runner
