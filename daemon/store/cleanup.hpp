// Clears up after jobs. Everything here blocks.
#pragma once

#include "daemon/store/job_folder.hpp"
#include "protocol/journal/journal.hpp"

namespace gpu_runner {

// Gives the journal's last record. If the agent wrote none, it appends `reason` and `result`.
[[nodiscard]] JobEnded seal_journal(const JobFolder& folder, Outcome result,
                                    std::string_view reason);

// Removes the job's workspace, home and temporary files.
void remove_job_files(const JobFolder& folder);

// Does both, and removes the cgroup, for jobs whose runner and agent have gone without doing so.
void clear_abandoned_jobs(const fs::path& state_folder);

// Removes the oldest jobs that nobody holds, down to `kept`.
void forget_old_jobs(const fs::path& state_folder, int kept);

}  // namespace gpu_runner
