// How a task has ended, and what Gitea is told of that.
#pragma once

#include <string>
#include <vector>

#include "protocol/job/job.hpp"

namespace gpu_runner {

struct TaskEnding {
  Outcome result = Outcome::failure;
  // What the journal does not say, such as why the job did not run. It may have several lines.
  std::string reason;
  Object outputs;
  // How many entries the job has under `steps:`.
  int steps = 0;
};

// The last lines of its log; one at least.
[[nodiscard]] std::vector<std::string> closing_lines(const TaskEnding& ending);
[[nodiscard]] Object outputs_to_send(const TaskEnding& ending);

}  // namespace gpu_runner
