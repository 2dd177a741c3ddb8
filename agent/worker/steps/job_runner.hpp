// The worker: runs one job from "Set up job" to "Complete job", as the job's user.
#pragma once

#include "agent/common/mirrors/request.hpp"
#include "agent/contract/paths.hpp"
#include "agent/services/tools/service.hpp"
#include "agent/supervisor/debug/broker.hpp"

namespace gpu_runner {

// It reads its part of the spec, and has the journal, by the descriptors of spec_files.hpp. The
// exit status is 0 if the journal is whole, whatever the job's result.
[[nodiscard]] int run_job(const HostSpec& host, const JobPaths& paths,
                          const ServiceAddresses& services, Store& store,
                          const tools::ToolClient& tools, debug::Lines lines);

}  // namespace gpu_runner
