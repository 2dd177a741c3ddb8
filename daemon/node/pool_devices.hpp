// The device nodes that a job gets beside those of its GPUs.
#pragma once

#include "agent/contract/spec.hpp"
#include "config/pool_limits.hpp"
#include "daemon/gpu/machine.hpp"

namespace gpu_runner {

// For a spec that has its GPUs. No node of another GPU is added, also if the pool names it. A
// folder gives the nodes that any user may open, and those of the job's GPUs.
void add_devices(AgentSpec& spec, const Machine& machine, const PoolLimits& limits);

}  // namespace gpu_runner
