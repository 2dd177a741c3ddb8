// What containers get from the runner besides their folders.
#pragma once

#include "agent/worker/container/api/request.hpp"
#include "agent/worker/job/facts.hpp"

namespace gpu_runner::container {

// For every container: CI and GITHUB_ACTIONS. The job's socket adds the proxy and the certificates.
void add_common_variables(Request& request);

// For a container that steps run in: that, the lease and a home.
[[nodiscard]] Result<> equip_for_steps(const JobFacts& facts, Request& request);

// The lowest layer of the environment of its steps, in the job's paths.
[[nodiscard]] Environment step_variables(const JobFacts& facts);

}  // namespace gpu_runner::container
