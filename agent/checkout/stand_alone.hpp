// Frees a checkout from its mirror, for a job that may take .git into an image.
#pragma once

#include "agent/checkout/settings.hpp"

namespace gpu_runner {

// As far as the text of its own steps shows.
[[nodiscard]] bool builds_an_image(const Job& job);

// Copies the objects that the checkout can reach. If that fails it says so, and goes on borrowing.
void stand_alone(const CheckoutTask& task, const CheckoutSettings& settings);

}  // namespace gpu_runner
