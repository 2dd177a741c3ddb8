// What a job's last runs say about its next.
#pragma once

#include <chrono>
#include <optional>
#include <vector>

namespace gpu_runner {

struct RunTime {
  // When others may count on it to end.
  std::chrono::milliseconds usual{};
  // What it must have time for to go ahead of another job.
  std::chrono::milliseconds longest{};
};

class RunHistory {
 public:
  // The oldest run is forgotten once there are ten.
  void add(std::chrono::milliseconds run);

  // A run that failed may have been cut short, so it is worth adding only then.
  [[nodiscard]] bool is_outlasted_by(std::chrono::milliseconds run) const;

  // Oldest first.
  [[nodiscard]] const std::vector<std::chrono::milliseconds>& runs() const { return runs_; }
  // Nothing before the first run.
  [[nodiscard]] std::optional<RunTime> estimate() const;

 private:
  std::vector<std::chrono::milliseconds> runs_;
};

}  // namespace gpu_runner
