// The node's [checkout] settings, as they travel to the agent.
#pragma once

#include "protocol/value/value.hpp"

namespace gpu_runner {

struct CheckoutOptions {
  bool native = true;
  int warm_trees = 0;
};

[[nodiscard]] Value encode_checkout_options(const CheckoutOptions& options);
[[nodiscard]] CheckoutOptions decode_checkout_options(const Value& encoded);

}  // namespace gpu_runner
