// The job's side of a warm tree: asking for one, and moving it into a new clone.
#pragma once

#include "agent/checkout/settings.hpp"

namespace gpu_runner {

// Gives the clone the files and index of `commit`. The job must have the mirror already. After an
// error the clone may hold some of the files.
[[nodiscard]] Result<> take_warm_tree(const CheckoutTask& task, const CheckoutSettings& settings,
                                      const std::string& commit);

}  // namespace gpu_runner
