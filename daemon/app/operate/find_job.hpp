// Finds the job that a command's operand names.
#pragma once

#include "daemon/state/job_folder.hpp"

namespace gpu_runner {

// By its id, or the newest of that name.
[[nodiscard]] Result<JobFolder> find_job(const fs::path& state_folder, const std::string& job);

}  // namespace gpu_runner
