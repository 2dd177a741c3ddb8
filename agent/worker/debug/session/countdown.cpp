#include "agent/worker/debug/session/countdown.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <utility>

namespace gpu_runner::debug {

Countdown::Countdown(const DebugSettings& spec, Milliseconds connect_timeout, Time start,
                     Time latest)
    : spec_(spec),
      connect_timeout_(connect_timeout),
      start_(start),
      latest_(std::min(latest, start + std::max(spec.time_limit, spec.extended_limit))),
      deadline_(std::min(latest_, start + spec.time_limit)) {}

void Countdown::note_activity(Time time) {
  last_activity_ = std::max(time, last_activity_.value_or(start_));
}

Milliseconds Countdown::extend(Milliseconds wanted) {
  const Time before = std::exchange(deadline_, std::min(latest_, deadline_ + wanted));
  return std::chrono::floor<Milliseconds>(deadline_ - before);
}

Countdown::End Countdown::next_end() const {
  const Time quiet =
      last_activity_ ? *last_activity_ + spec_.idle_timeout : start_ + connect_timeout_;
  if (deadline_ <= quiet) return {deadline_, "Its time is up."};
  if (last_activity_) {
    return {quiet, fmt::format("It was idle for {}.", describe_duration(spec_.idle_timeout))};
  }
  return {quiet, fmt::format("Nobody came within {}.", describe_duration(connect_timeout_))};
}

bool Countdown::may_park(Time time) const {
  return !last_activity_ && spec_.park_for.count() > 0 && time >= start_ + spec_.park_after;
}

}  // namespace gpu_runner::debug
