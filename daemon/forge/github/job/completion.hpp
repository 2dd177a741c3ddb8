// Gives GitHub a job's result.
#pragma once

#include "daemon/queue/queue.hpp"
#include "protocol/github/job/services.hpp"

namespace gpu_runner {

// Outwaits an outage, but tries only briefly once the node stops its jobs. False if GitHub was not
// reached, so that a later try might still help.
Task<bool> complete_at_github(JobQueue& queue, JobControl& control, Completion completion,
                              std::string subject);

}  // namespace gpu_runner
