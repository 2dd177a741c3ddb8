// Makes a job's CMake builds use the node's ccache, with no edit to the workflow.
#pragma once

#include <optional>
#include <string>

#include "agent/sandbox/paths.hpp"

namespace gpu_runner {

// Empty if ccache is switched off or not installed.
[[nodiscard]] Environment ccache_environment(const AgentSpec& spec, const JobPaths& paths);

// The settings go into a file in the job's home, not into variables, so that a workflow's own
// variables and `ccache --set-config` both override them.
[[nodiscard]] Result<> configure_ccache(const AgentSpec& spec, const JobPaths& paths);

// This job's hits and misses as a log line. Nothing if it compiled nothing through ccache.
[[nodiscard]] std::optional<std::string> ccache_report(const JobPaths& paths);

}  // namespace gpu_runner
