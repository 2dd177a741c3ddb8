// Gets the artifact library past its refusal of every server that is not GitHub's own.
#pragma once

#include <string_view>

#include "protocol/job/job.hpp"
#include "support/files.hpp"

namespace gpu_runner::actions_cache {

// In Job::flags, for a job whose artifacts go to Gitea or to a folder.
constexpr std::string_view host_check_flag = "gpu_runner.artifacts_elsewhere";

// A script for `node --require`, written below the job's folder `temp`. Empty if none is needed.
[[nodiscard]] Result<fs::path> provide_host_check_remedy(const Job& job, const fs::path& temp);

}  // namespace gpu_runner::actions_cache
