// Lets the git commands of later steps into the server, and ends that again.
#pragma once

#include <string_view>

#include "agent/checkout/settings.hpp"

namespace gpu_runner {

// Writes the trusted certificates and, if it is to persist, the token into the configuration of the
// repository in `settings.folder`. Returns the state for finish_checkout().
[[nodiscard]] Result<Object> grant_access(const CheckoutTask& task,
                                          const CheckoutSettings& settings);

}  // namespace gpu_runner
