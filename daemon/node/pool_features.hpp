// From a pool's settings to its jobs' sudo, network and volumes.
#pragma once

#include "agent/process/spec.hpp"
#include "config/settings.hpp"

namespace gpu_runner {

// Checks that this host can give every pool what it asks for, and adds what all jobs have in
// common.
[[nodiscard]] Result<> prepare_pool_features(AgentSpec& common, const Settings& settings);

// Without a sandbox the job gets none of them, and its log says so.
void add_pool_features(AgentSpec& spec, const PoolSettings& pool);

}  // namespace gpu_runner
