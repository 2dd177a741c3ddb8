// What a job is told of ccache. A pull request never learns the address that can write, and a
// fork none at all.
#pragma once

#include "agent/contract/spec.hpp"
#include "config/settings.hpp"

namespace gpu_runner {

// For a spec that has its job.
void add_ccache(AgentSpec& spec, const CcacheSettings& settings);

}  // namespace gpu_runner
