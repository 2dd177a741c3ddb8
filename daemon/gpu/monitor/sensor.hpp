// Asks the vendor's driver about one card. A call may never return, so only the monitor does this.
#pragma once

#include <chrono>
#include <memory>

#include "daemon/gpu/monitor/reading.hpp"

namespace gpu_runner::health {

class Sensor {
 public:
  virtual ~Sensor() = default;
  [[nodiscard]] virtual CardReading read(Depth depth) = 0;
};

[[nodiscard]] std::unique_ptr<Sensor> make_nvidia_sensor(Card card);
// A card that is silent for longer than `patience` has fallen off the bus.
[[nodiscard]] std::unique_ptr<Sensor> make_amd_sensor(Card card,
                                                      std::chrono::milliseconds patience);

}  // namespace gpu_runner::health
