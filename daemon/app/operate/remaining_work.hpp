// What `drain --wait` waits for. It is read from the locks, so it covers the jobs of `run` and
// those that have outlived their daemon.
#pragma once

#include <set>
#include <string>
#include <vector>

#include "daemon/gpu/machine.hpp"
#include "support/files.hpp"

namespace gpu_runner {

// When this returns, the daemon heeds the records. It is no error that none runs.
[[nodiscard]] Result<> tell_daemon_of_drains(const fs::path& state_folder);

// Such as "job 12 (build)". `subjects` are as in the drains' records.
[[nodiscard]] std::vector<std::string> find_remaining_work(const fs::path& state_folder,
                                                           const Machine& machine,
                                                           const std::set<std::string>& subjects);

}  // namespace gpu_runner
