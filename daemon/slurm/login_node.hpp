// The daemon's node under Slurm. It has no GPUs: its room is its idle allocations, and a job that
// waits makes it ask Slurm for another.
#pragma once

#include <memory>

#include "config/load.hpp"
#include "daemon/node/node.hpp"

namespace gpu_runner::slurm {

// What Slurm's pools and this machine lack, as far as that is known without asking the controller.
[[nodiscard]] Result<> check_settings(const Settings& settings);

// `settings` were made from `source`, which the allocations read too, as they do `description`.
[[nodiscard]] Result<std::unique_ptr<Node>> open_login_node(const Executor& executor,
                                                            Settings settings,
                                                            const SettingsText& source,
                                                            const fs::path& state_folder,
                                                            const fs::path& description);

}  // namespace gpu_runner::slurm
