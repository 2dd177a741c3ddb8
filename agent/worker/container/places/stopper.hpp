// Stops the processes of one step in a container, for which the Engine API has no call.
#pragma once

#include "support/error.hpp"

namespace gpu_runner::container {

struct Engine {
  fs::path socket;
  // How long a program has to end, once it is told to.
  std::chrono::milliseconds stop_grace;
};

// A step's processes are `leader`, those with `mark` in their environment, and all that descend
// from these or share a session with them.
struct StepProcesses {
  std::string container;
  bool runs_as_root = true;
  std::string mark;
  // As the container numbers it; empty if unknown.
  std::string leader;
};

// SIGINT, `grace`, SIGTERM, a third of it, SIGKILL. Succeeds once all have gone.
[[nodiscard]] Result<> stop_processes(const fs::path& socket, const StepProcesses& step,
                                      std::chrono::milliseconds grace);

}  // namespace gpu_runner::container
