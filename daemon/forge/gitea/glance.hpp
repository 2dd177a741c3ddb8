// When to ask Gitea for a job of a pool that has no room. Pure logic.
#pragma once

#include <chrono>
#include <optional>
#include <string>

namespace gpu_runner {

// Gitea shows no queue, and takes no job back. A node that asked only where it has room would
// never see a large job while small ones keep coming. So a pool that has been passed over for a
// while takes one job, which then has a place in the node's line.
class StarvationTimer {
 public:
  using Time = std::chrono::steady_clock::time_point;

  // The pool has room, or the forge no job for it.
  void reset() { *this = {}; }

  // It counts as passed over once the node has taken another job, or keeps room for one.
  void note_no_room(const std::string& newest_job, bool draining, Time now) {
    if (!newest_job_) newest_job_ = newest_job;
    if (!passed_over_ && (draining || newest_job != newest_job_)) passed_over_ = now;
  }

  [[nodiscard]] bool is_due(std::chrono::milliseconds interval, Time now) const {
    return passed_over_ && now - *passed_over_ >= interval;
  }

 private:
  std::optional<std::string> newest_job_;
  std::optional<Time> passed_over_;
};

}  // namespace gpu_runner
