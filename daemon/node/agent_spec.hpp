// Turns the settings and a lease into what an agent is told.
#pragma once

#include "agent/process/spec.hpp"
#include "daemon/node/allocator.hpp"
#include "agent/contract/spec.hpp"
#include "daemon/node/leases.hpp"

namespace gpu_runner {

// The part that is the same for all jobs. Fails if root cannot build the sandbox that it should.
[[nodiscard]] Result<AgentSpec> make_common_spec(const Settings& settings,
                                                 const fs::path& state_folder);

void add_lease(AgentSpec& spec, const Machine& machine, const Pool& pool, const Slot& slot,
               const std::vector<Gpu>& gpus);

}  // namespace gpu_runner
