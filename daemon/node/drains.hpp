// What the operator has taken out of service with `drain`, as a running node heeds it.
#pragma once

#include <functional>
#include <string>

#include "daemon/gpu/machine.hpp"
#include "daemon/state/drain_records.hpp"

namespace gpu_runner {

class Drains {
 public:
  // `on_change` is called from look().
  Drains(fs::path state_folder, std::function<void()> on_change);

  // Reads the records again, which any process may have changed.
  void look();

  [[nodiscard]] const DrainMap& all() const { return drains_; }
  // Empty unless the whole node is drained.
  [[nodiscard]] const std::string& pause_reason() const { return pause_reason_; }
  // Whether this GPU's card is drained. A drained node still leases to the jobs that it has.
  [[nodiscard]] bool covers(const Gpu& gpu) const;

 private:
  void take(DrainMap drains);

  fs::path state_folder_;
  std::function<void()> on_change_;
  DrainMap drains_;
  std::string pause_reason_;
};

}  // namespace gpu_runner
