// Reads the folder of an official runner, and changes nothing in it.
#pragma once

#include <sys/types.h>

#include <optional>
#include <string>
#include <vector>

#include "protocol/github/auth/identity.hpp"
#include "support/files.hpp"

namespace gpu_runner {

// What a runner's .env and .path amount to.
struct RunnerEnvironment {
  // For every step.
  Object variables{KeyCase::exact};
  // The names of the variables that were left out, for choosing GPUs and for naming hooks.
  std::vector<std::string> pins;
  std::vector<std::string> hooks;
  // How many GPUs the pins leave it; nothing if that is all of them.
  std::optional<int> gpus;
};

[[nodiscard]] RunnerEnvironment read_runner_environment(std::string_view env_file,
                                                        std::string_view path_file);

struct OfficialRunner {
  Identity identity;
  RunnerEnvironment environment;
};

[[nodiscard]] Result<OfficialRunner> read_official_runner(const fs::path& folder);

// A process of the runner in `folder`, which is canonical.
[[nodiscard]] std::optional<pid_t> find_runner_process(const fs::path& folder);

}  // namespace gpu_runner
