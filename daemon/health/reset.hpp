// Resets a quarantined card with its vendor's tool, once nothing that the reset hits is in use.
#pragma once

#include "daemon/health/watch.hpp"

namespace gpu_runner::health {

// Releases the card if it is well afterwards. Otherwise it is left to the operator.
Task<> reset_card(Watch& watch, std::size_t card);

}  // namespace gpu_runner::health
