// The records of an Enterprise Server timeline: one for the job and one for each step.
#pragma once

#include "protocol/github/job/address.hpp"
#include "protocol/github/job/report.hpp"

namespace gpu_runner {

// With the job's id, the job's record.
[[nodiscard]] Value encode_timeline_record(const StepStatus& status, const JobAddress& address,
                                           const std::string& runner_name);

}  // namespace gpu_runner
