// The keeper's side of the store: it has each requested entry filled, then shows it to the job.
#pragma once

#include "agent/process/spec.hpp"

namespace gpu_runner {

// Takes one request from `channel` and answers it in a child process. `job` is a descriptor of the
// job's first process. False once the job has closed the channel.
bool serve_store_request(const Fd& channel, const AgentSpec& spec, const Fd& job);

}  // namespace gpu_runner
