// Whether settings that have loaded would also work on this node.
#pragma once

#include <string>
#include <vector>

#include "config/settings.hpp"
#include "support/files.hpp"

namespace gpu_runner::doctor {

struct SettingProblem {
  // As find_setting_places() names it: "web", "job.started_hook" or "pool[1]".
  std::string setting;
  std::string message;
};

// What `serve` would refuse, and the files that jobs would miss. It forks, so call it before any
// thread starts. `description` is the value of --machine.
[[nodiscard]] std::vector<SettingProblem> check_settings(const Settings& settings,
                                                         const fs::path& state_folder,
                                                         const fs::path& description);

}  // namespace gpu_runner::doctor
