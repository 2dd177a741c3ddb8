// The files of the input `ssh-key`.
#pragma once

#include "agent/worker/checkout/settings.hpp"

namespace gpu_runner {

// Writes the key and the known hosts to RUNNER_TEMP, and sets `settings.ssh.command`. It adds to
// `state` what finish_checkout() needs to remove them, also when it fails.
[[nodiscard]] Result<> install_ssh_key(const CheckoutTask& task, CheckoutSettings& settings,
                                       Object& state);

}  // namespace gpu_runner
