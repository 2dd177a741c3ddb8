// The files through which any process of the node reaches a job's debug session.
#pragma once

#include "support/files.hpp"

namespace gpu_runner::debug {

// Where `attach` reaches the job's worker.
[[nodiscard]] fs::path attach_socket(const fs::path& job_folder);

// The word holds for a few seconds. It is a file and no message, because the job that waits may
// belong to another process, such as a `run` beside the daemon.
void say_that_jobs_wait(const fs::path& state_folder);
[[nodiscard]] bool do_jobs_wait(const fs::path& state_folder);

}  // namespace gpu_runner::debug
