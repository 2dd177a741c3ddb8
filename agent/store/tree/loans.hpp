// The keeper's side of warm trees: which one a job gets, and getting them back.
#pragma once

#include "agent/process/spec.hpp"
#include "agent/store/holds.hpp"
#include "agent/store/store.hpp"

namespace gpu_runner::warm {

// For an errand. The item's folder, in the job's home, holds `files` and `manifest`; its details
// are {written}. The request is withdrawn when `answer` is closed.
[[nodiscard]] Result<StoreItem> lend_tree(const AgentSpec& spec, const StoreRequest& request,
                                          const StoreHolds& holds, const Fd& answer);

// For the keeper, once the job's last process has gone. A tree that cannot be found where the job
// said it would put it is lost, and the next job's is written anew.
void take_back_trees(const AgentSpec& spec, StoreHolds& holds);

}  // namespace gpu_runner::warm
