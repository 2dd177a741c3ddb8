// Whose caches and artifacts a job reads and writes. All of it follows from the job, and none from
// its requests.
#pragma once

#include <string>
#include <vector>

#include "protocol/job/job.hpp"
#include "support/files.hpp"

namespace gpu_runner::actions_cache {

// In Job::flags, for a job of `run --dirty`.
constexpr std::string_view dirty_flag = "gpu_runner.dirty";

// In the order of a search. The job writes to the first alone.
[[nodiscard]] std::vector<std::string> scopes_of(const Job& job);

// Names the repository's folder, on the node and in a bucket.
[[nodiscard]] std::string repository_folder_name(const Job& job);

// For a job of `run`, or what all of its jobs start from.
[[nodiscard]] fs::path artifact_folder(const fs::path& state_folder, const Job& job);

}  // namespace gpu_runner::actions_cache
