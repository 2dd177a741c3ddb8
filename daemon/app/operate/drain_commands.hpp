// `drain` and `resume`.
#pragma once

#include <string>
#include <vector>

#include "daemon/app/commands.hpp"

namespace gpu_runner {

struct DrainOptions {
  // As typed; none for the whole node.
  std::vector<std::string> gpus;
  std::string reason;
  bool wait = false;
};

Result<int> drain_command(const Invocation& invocation, const DrainOptions& options);
Result<int> resume_command(const Invocation& invocation, const std::vector<std::string>& gpus);

}  // namespace gpu_runner
