// Keeps GitHub's lock on a job alive, and notices when it is lost.
#pragma once

#include "daemon/forge/github/job/retrier.hpp"
#include "protocol/github/job/services.hpp"

namespace gpu_runner {

class JobLock {
 public:
  // What the first renewal is for.
  enum class Purpose {
    start,  // a job of the run service is ours once acquired, and starts even without an answer
    claim,  // in a pool; without it the job is disowned, as it will go to another runner
    late_start,  // the lock may have run out while no daemon ran, so GitHub must answer
    report,      // an earlier daemon has started or refused the job
  };

  JobLock(std::shared_ptr<JobControl> control, std::string subject)
      : control_(std::move(control)), subject_(std::move(subject)) {}

  // Fails if the job must not start.
  Task<Result<>> confirm(Purpose purpose, StopCheck should_stop);
  // Renews until release() or the loss of the lock.
  Task<> keep();
  void release();

  // GitHub says that the job is no longer ours, keeps refusing to renew it, or is away for a day.
  [[nodiscard]] bool is_lost() const { return disowned_ || lapsed_; }
  [[nodiscard]] bool is_disowned() const { return disowned_; }
  // Whether the last renewal has found GitHub unavailable.
  [[nodiscard]] bool is_away() const { return away_; }

 private:
  using Clock = std::chrono::steady_clock;

  Task<GitHubResult<>> renew(const Retrier::GiveUp& give_up);
  [[nodiscard]] bool has_lapsed() const;

  std::shared_ptr<JobControl> control_;
  std::string subject_;
  Clock::time_point renewed_ = Clock::now();
  std::optional<Clock::time_point> refused_since_;
  Milliseconds pause_{0};
  bool released_ = false;
  Notifier releasing_;
  bool away_ = false;
  bool disowned_ = false;
  bool lapsed_ = false;
};

}  // namespace gpu_runner
