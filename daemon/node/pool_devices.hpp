// The device nodes that a job gets beside those of its GPUs.
#pragma once

#include "agent/sandbox/resources.hpp"
#include "config/pool_limits.hpp"
#include "daemon/gpu/machine.hpp"

namespace gpu_runner {

// For resources that have their GPUs. No node of another GPU is added, also if the pool names it.
void add_devices(JobResources& resources, const Machine& machine, const PoolLimits& limits);

}  // namespace gpu_runner
