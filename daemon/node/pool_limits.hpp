// Adds what a pool grants to an agent's spec: limits, devices, variables and files.
#pragma once

#include "agent/contract/spec.hpp"
#include "config/pool_limits.hpp"
#include "daemon/gpu/machine.hpp"

namespace gpu_runner {

// The spec must have its lease already, which the pool's templates refer to.
void add_pool_limits(AgentSpec& spec, const Machine& machine, const PoolLimits& limits);

}  // namespace gpu_runner
