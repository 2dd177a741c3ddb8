// The card that an operator means.
#pragma once

#include <cstddef>
#include <string>

#include "daemon/gpu/machine.hpp"
#include "support/error.hpp"

namespace gpu_runner::health {

// The position in Machine::gpus of a GPU on the card with this number, PCI address or id.
[[nodiscard]] Result<std::size_t> find_gpu_on_card(const Machine& machine, const std::string& name);

}  // namespace gpu_runner::health
