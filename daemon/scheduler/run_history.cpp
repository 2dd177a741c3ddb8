#include "daemon/scheduler/run_history.hpp"

#include <algorithm>

namespace gpu_runner {

void RunHistory::add(std::chrono::milliseconds run) {
  constexpr std::size_t kept_runs = 10;
  if (runs_.size() == kept_runs) runs_.erase(runs_.begin());
  runs_.push_back(run);
}

bool RunHistory::is_outlasted_by(std::chrono::milliseconds run) const {
  return !runs_.empty() && run > std::ranges::max(runs_);
}

std::optional<RunTime> RunHistory::estimate() const {
  if (runs_.empty()) return std::nullopt;
  auto sorted = runs_;
  std::ranges::sort(sorted);
  return RunTime{.usual = sorted[sorted.size() / 2], .longest = sorted.back()};
}

}  // namespace gpu_runner
