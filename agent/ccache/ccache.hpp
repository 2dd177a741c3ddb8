// Makes a job's builds use the node's store of compiled files, with no edit to the workflow.
//
// To ccache that store is remote storage. So the local cache, with its settings and counters, is
// the job's own, and a workflow that moves it still gains from the node's.
#pragma once

#include <optional>
#include <string>

#include "agent/ccache/shims.hpp"
#include "agent/sandbox/paths.hpp"

namespace gpu_runner {

// Gives the variables for steps that run with this toolchain, whose shims go into a folder called
// `place`. None if ccache is switched off or not installed there.
[[nodiscard]] Result<Environment> set_up_ccache(const AgentSpec& spec, const JobPaths& paths,
                                                const Toolchain& toolchain, std::string_view place);

// This job's hits and misses as a log line. Nothing if it compiled nothing through ccache.
[[nodiscard]] std::optional<std::string> ccache_report(const JobPaths& paths);

}  // namespace gpu_runner
