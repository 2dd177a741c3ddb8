// Takes over what the first release stored under a repository's URL alone, without its id.
#pragma once

#include "protocol/job/trust.hpp"
#include "support/files.hpp"

namespace gpu_runner {

// What that release called the folder whose name now ends with repository_hash().
[[nodiscard]] std::string name_by_url(const Job& job, const std::string& name);

// The earlier folder beside `folder`. Nothing if there is none, or if it has not changed since
// the job's repository was made: then it is a deleted repository's.
[[nodiscard]] std::optional<fs::path> find_folder_by_url(const Job& job, const fs::path& folder);

}  // namespace gpu_runner
