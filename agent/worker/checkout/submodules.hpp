// Checks out the submodules of a finished checkout, several at once and each from its own mirror.
#pragma once

#include "agent/worker/checkout/job_settings.hpp"
#include "agent/worker/checkout/settings.hpp"

namespace gpu_runner {

// Leaves what `git submodule update --init --force` leaves at the checkout's depth.
[[nodiscard]] Result<> check_out_submodules(const CheckoutTask& task,
                                            const CheckoutSettings& settings,
                                            const JobGitSettings& own);

}  // namespace gpu_runner
