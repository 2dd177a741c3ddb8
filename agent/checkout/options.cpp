#include "agent/checkout/options.hpp"

namespace gpu_runner {

Value encode_checkout_options(const CheckoutOptions& options) {
  return Object{{"native", options.native}, {"warm_trees", options.warm_trees}};
}

CheckoutOptions decode_checkout_options(const Value& encoded) {
  return {.native = encoded["native"].boolean(),
          .warm_trees = static_cast<int>(encoded["warm_trees"].integer())};
}

}  // namespace gpu_runner
