// Finds the jobs of an earlier daemon: those that still run or were left unclosed, and closed ones.
#pragma once

#include "agent/contract/launch.hpp"
#include "daemon/node/node.hpp"
#include "daemon/state/job_folder.hpp"

namespace gpu_runner {

// A job that an earlier daemon started and did not close.
struct Orphan {
  [[nodiscard]] bool is_from_earlier_boot() const;

  JobFolder folder;
  JobRecord record;
  // Nothing if it has ended.
  std::optional<AgentHandle> agent;
  // The folder's, if no process of the job has it.
  Fd lock;
};

// Those with a receipt, oldest first. The others belong to a `run`.
[[nodiscard]] std::vector<Orphan> find_orphans(const fs::path& state_folder);

// Nothing if no agent has started in the folder, and none will.
[[nodiscard]] std::optional<Orphan> find_orphan(const JobFolder& folder, const JobRecord& record);

// Null unless the job has been closed. `pool` must outlive it.
[[nodiscard]] std::shared_ptr<NodeJob> recall_ended_job(const JobFolder& folder,
                                                        const JobRecord& record, const Pool& pool,
                                                        const Machine& machine);

}  // namespace gpu_runner
