// The files through which the node and a debug session hear of each other. A session does without
// them while no daemon runs.
#pragma once

#include "support/files.hpp"

namespace gpu_runner::debug {

// Where `attach` reaches the job's worker.
[[nodiscard]] fs::path attach_socket(const fs::path& job_folder);

// Exists while the job has a session. The node writes into it whose fault the failure seems to be.
[[nodiscard]] fs::path verdict_file(const fs::path& job_folder);

// Exists while the job would give its lease up if another waited.
[[nodiscard]] fs::path would_park_file(const fs::path& job_folder);

// The word holds for a few seconds.
void say_that_jobs_wait(const fs::path& state_folder);
[[nodiscard]] bool do_jobs_wait(const fs::path& state_folder);

}  // namespace gpu_runner::debug
