// A job that was closed before its source asked for it, as its folder tells it.
#pragma once

#include "daemon/node/node.hpp"
#include "daemon/state/job_folder.hpp"

namespace gpu_runner {

// Null unless the job has been closed. `pool` must outlive it.
[[nodiscard]] std::shared_ptr<NodeJob> recall_ended_job(const JobFolder& folder,
                                                        const JobRecord& record, const Pool& pool,
                                                        const Machine& machine);

}  // namespace gpu_runner
