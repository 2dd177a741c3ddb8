// The repository in the workspace: making a new one, or making an earlier one fit for use.
#pragma once

#include "agent/worker/checkout/settings.hpp"

namespace gpu_runner {

// Whether `settings.folder` holds a repository whose origin is `settings.origin_url`.
[[nodiscard]] bool has_clone(const CheckoutSettings& settings);

// Empties the folder, and makes a repository without refs or objects.
[[nodiscard]] Result<> make_clone(const CheckoutTask& task, const CheckoutSettings& settings);

// Reuses the repository as the real action does. If there is none, or that fails, makes one.
[[nodiscard]] Result<> reuse_or_make_clone(const CheckoutTask& task,
                                           const CheckoutSettings& settings);

}  // namespace gpu_runner
