#include "protocol/http/backoff.hpp"

#include <algorithm>

namespace gpu_runner {

Backoff::Backoff(Milliseconds first, Milliseconds longest)
    : first_(first), longest_(longest), ceiling_(first), random_(std::random_device{}()) {}

Milliseconds Backoff::next() {
  std::uniform_int_distribution<Milliseconds::rep> spread(ceiling_.count() / 2, ceiling_.count());
  ceiling_ = std::min(ceiling_ * 2, longest_);
  return Milliseconds(spread(random_));
}

}  // namespace gpu_runner
