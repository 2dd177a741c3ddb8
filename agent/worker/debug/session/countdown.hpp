// The time limits of one wait for a person. Pure logic.
#pragma once

#include <chrono>
#include <optional>
#include <string>

#include "config/settings.hpp"
#include "support/time.hpp"

namespace gpu_runner::debug {

class Countdown {
 public:
  using Time = std::chrono::steady_clock::time_point;

  struct End {
    Time time;
    // A sentence for the log.
    std::string reason;
  };

  // Nothing takes the wait beyond `latest`.
  Countdown(const DebugSettings& spec, Milliseconds connect_timeout, Time start, Time latest);

  // Someone was at work at that time.
  void note_activity(Time time);
  [[nodiscard]] bool has_been_entered() const { return last_activity_.has_value(); }

  // Gives how much was added.
  Milliseconds extend(Milliseconds wanted);

  // However busy people are.
  [[nodiscard]] Time deadline() const { return deadline_; }
  // If nothing more happens.
  [[nodiscard]] End next_end() const;
  [[nodiscard]] bool may_park(Time time) const;

 private:
  const DebugSettings& spec_;
  Milliseconds connect_timeout_;
  Time start_;
  Time latest_;
  Time deadline_;
  std::optional<Time> last_activity_;
};

}  // namespace gpu_runner::debug
