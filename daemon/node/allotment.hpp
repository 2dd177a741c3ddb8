// Tells an agent the CPUs and memory of its lease.
#pragma once

#include "agent/contract/spec.hpp"
#include "daemon/node/scheduler/budget.hpp"

namespace gpu_runner {

// Whether the pool's jobs have no memory set aside, and so use what is set aside for others.
[[nodiscard]] bool borrows_memory(const Pool& pool);

// Fills in what the sandbox enforces, and the lines for the log.
void add_allotment(AgentSpec& spec, const Machine& machine, const Pool& pool,
                   const Allotment& allotment);

}  // namespace gpu_runner
