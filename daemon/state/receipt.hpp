// A receipt ties a source's job to its folder on the node. It is a symbolic link that holds the
// job's id, because that is made in one step and takes no block of a disk that is nearly full.
#pragma once

#include "daemon/state/job_folder.hpp"

namespace gpu_runner {

// One that names this folder already stays.
[[nodiscard]] Result<> write_receipt(const fs::path& receipt, const JobFolder& folder);

// Nothing for an empty path too.
[[nodiscard]] std::optional<JobFolder> read_receipt(const fs::path& receipt,
                                                    const fs::path& state_folder);

[[nodiscard]] bool receipt_exists(const fs::path& receipt);

}  // namespace gpu_runner
