// The worker: runs one job from "Set up job" to "Complete job", as the job's user.
#pragma once

#include "agent/contract/paths.hpp"
#include "agent/debug/door/doorman.hpp"
#include "agent/store/store.hpp"
#include "agent/tools/service.hpp"
#include "protocol/journal/journal.hpp"

namespace gpu_runner {

// The exit status is 0 if the journal is whole, whatever the job's result.
[[nodiscard]] int run_job(const AgentSpec& spec, const JobPaths& paths, JournalWriter journal,
                          Store& store, const tools::ToolClient& tools, debug::Lines lines);

}  // namespace gpu_runner
