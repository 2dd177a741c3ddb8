// Starts `gpu-runner monitor`, and follows its progress while the driver starts.
#pragma once

#include <sys/types.h>

#include <set>
#include <string>

#include "support/files.hpp"

namespace gpu_runner::health {

// Nothing here waits for the process, which would take for ever if it is stuck in the driver.
struct MonitorProcess {
  [[nodiscard]] static Result<MonitorProcess> start();

  // Since the last call. Without persistence mode, NVIDIA's driver starts each card as it is first
  // opened. That takes seconds, so a node with many cards is slow to answer without being stuck.
  [[nodiscard]] bool has_opened_another_card();

  // Does not block.
  Fd socket;
  pid_t id = -1;
  // Becomes readable when it has ended.
  Fd process;
  std::set<std::string> opened;
};

}  // namespace gpu_runner::health
