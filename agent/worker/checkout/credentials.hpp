// Lets the git commands of later steps into the server, and ends that again.
#pragma once

#include "agent/worker/checkout/settings.hpp"

namespace gpu_runner {

// Writes the trusted certificates and, if they are to persist, the token and the SSH command into
// the configuration of the repository and its submodules. It adds to `state` what finish_checkout()
// needs, also when it fails.
[[nodiscard]] Result<> grant_access(const CheckoutTask& task, const CheckoutSettings& settings,
                                    Object& state);

}  // namespace gpu_runner
