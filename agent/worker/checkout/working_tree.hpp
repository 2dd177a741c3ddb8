// Writes the files of a checkout, or takes them from a warm tree, and moves HEAD.
#pragma once

#include "agent/worker/checkout/fetch.hpp"

namespace gpu_runner {

// `details` are those of the store's answer, if there was one. They may name a warm tree, which is
// only for a new clone.
[[nodiscard]] Result<> check_out_target(const CheckoutTask& task, const CheckoutSettings& settings,
                                        const Target& target, const Value& details = {});

}  // namespace gpu_runner
