// A checkout with `ssh-key`. git fetches in the job, because no mirror gets to see a job's key.
#pragma once

#include "agent/checkout/ref_plan.hpp"

namespace gpu_runner {

// Writes the key and the known hosts to RUNNER_TEMP, and sets `settings.ssh.command`. It adds to
// `state` what finish_checkout() needs to remove them, also when it fails.
[[nodiscard]] Result<> install_ssh_key(const CheckoutTask& task, CheckoutSettings& settings,
                                       Object& state);

[[nodiscard]] Result<RefPlan> check_out_over_ssh(const CheckoutTask& task,
                                                 CheckoutSettings settings);

}  // namespace gpu_runner
