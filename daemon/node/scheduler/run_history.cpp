#include "daemon/node/scheduler/run_history.hpp"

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
  // One run that hung must not keep the job out of every gap until it is forgotten.
  constexpr std::size_t runs_to_spare_one = 5;
  const std::size_t longest = sorted.size() - (sorted.size() < runs_to_spare_one ? 1 : 2);
  return RunTime{.usual = sorted[sorted.size() / 2], .longest = sorted[longest]};
}

}  // namespace gpu_runner
