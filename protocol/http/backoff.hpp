// Growing pauses between tries, spread at random so that a fleet does not come back all at once.
#pragma once

#include <random>

#include "support/time.hpp"

namespace gpu_runner {

class Backoff {
 public:
  Backoff(Milliseconds first, Milliseconds longest);

  // Between half and all of a ceiling that starts at `first` and doubles up to `longest`.
  [[nodiscard]] Milliseconds next();
  void reset() { ceiling_ = first_; }

 private:
  Milliseconds first_;
  Milliseconds longest_;
  Milliseconds ceiling_;
  std::minstd_rand random_;
};

}  // namespace gpu_runner
