// Makes a new process of this program into an agent.
#pragma once

#include <sys/types.h>

#include <vector>

#include "support/files.hpp"

namespace gpu_runner {

struct AgentStart {
  // From copies_above(). They become the agent's descriptors 0, 1, 2 and so on.
  std::vector<Fd> descriptors;
  // The agent makes this file before it does anything else, and holds a record lock on it. Such a
  // lock names its process, is not inherited, and ends with it. Empty for a preforked agent.
  fs::path mark;
  // The folder of the cgroup to start in, or empty.
  fs::path cgroup;
};

// Copies above the range of their targets, so that placing one overwrites no other.
[[nodiscard]] Result<std::vector<Fd>> copies_above(const std::vector<int>& descriptors);

// Forks, and runs `gpu-runner agent` in the child, with every signal blocked.
[[nodiscard]] Result<pid_t> exec_agent(const AgentStart& start);

// Gives the calling process its session, descriptors and mark, and closes all else. It exits if it
// cannot make the mark.
void settle_in(const AgentStart& start);

}  // namespace gpu_runner
