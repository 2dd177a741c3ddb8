// A fetch from the node's mirror, which leaves what git's fetch from the server would.
#pragma once

#include "agent/worker/checkout/fetch.hpp"

namespace gpu_runner {

// What the store has sent for one checkout.
struct Delivered {
  // Holds the files of a MirrorDelivery.
  TempFolder folder;
  StoreItem item;
};

// Without a delivery, it brings the mirror up to date.
[[nodiscard]] StoreRequest mirror_request(const CheckoutSettings& settings);

// Adds to `request` a delivery of what `settings` asks for.
[[nodiscard]] Result<Delivered> receive_delivery(const CheckoutTask& task,
                                                 const CheckoutSettings& settings,
                                                 StoreRequest request);

// Gives a new clone the objects, with the refs and reflogs that the action's `git fetch` leaves.
// For a submodule, with those of `git clone`.
[[nodiscard]] Result<Target> fetch_delivered(const CheckoutTask& task, CheckoutSettings settings,
                                             const Delivered& delivered);

}  // namespace gpu_runner
