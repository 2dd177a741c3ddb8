// Asks the vendor's driver about one card. A call may never return, so only the monitor does this.
#pragma once

#include <memory>

#include "daemon/health/monitor/reading.hpp"

namespace gpu_runner::health {

class Sensor {
 public:
  virtual ~Sensor() = default;
  [[nodiscard]] virtual CardReading read() = 0;
};

[[nodiscard]] std::unique_ptr<Sensor> make_nvidia_sensor(Card card);
[[nodiscard]] std::unique_ptr<Sensor> make_amd_sensor(Card card);

}  // namespace gpu_runner::health
