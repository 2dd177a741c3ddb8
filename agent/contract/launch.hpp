// Starts an agent: this program again, as `gpu-runner agent`.
#pragma once

#include <optional>
#include <vector>

#include "agent/contract/preforked_agent.hpp"
#include "agent/contract/spec.hpp"
#include "protocol/journal/journal.hpp"

namespace gpu_runner {

struct AgentHandle {
  pid_t id = -1;
  // For signals; readable once the agent has ended.
  Fd process;
};

// The agent keeps `locks` open for as long as it lives, and needs nothing else from its parent.
// `cgroup` is the folder of the cgroup to start it in, or empty.
[[nodiscard]] Result<AgentHandle> launch_agent(const AgentSpec& spec, const JournalWriter& journal,
                                               const std::vector<int>& locks,
                                               const fs::path& cgroup, PreforkedAgent& preforked);

// Whether an agent has ever started in this folder.
[[nodiscard]] bool has_had_agent(const fs::path& job_folder);

// The living agent of this folder, whoever started it.
[[nodiscard]] std::optional<AgentHandle> find_agent(const fs::path& job_folder);

// What the agent printed, which is nothing unless it crashed.
[[nodiscard]] fs::path agent_output_file(const fs::path& job_folder);

}  // namespace gpu_runner
