// Keeps GitHub's lease on a job alive, and notices when it is lost.
#pragma once

#include "daemon/sources/github/job/insister.hpp"
#include "protocol/github/job/services.hpp"

namespace gpu_runner {

class JobLease {
 public:
  JobLease(std::shared_ptr<JobControl> control, std::string subject)
      : control_(std::move(control)), subject_(std::move(subject)) {}

  // The renewal that comes before any step. A job of the run service is ours once it is acquired,
  // and may start although GitHub does not answer. In a pool this renewal is the claim: without it
  // the job is disowned, because the server will give it to another runner.
  Task<Result<>> confirm(JobProtocol protocol, StopCheck should_stop);
  // Renews until release() or the loss of the lease.
  Task<> keep();
  void release();

  // Either GitHub says that the job is no longer ours, or it has not been reached for longer than
  // the lease lasts.
  [[nodiscard]] bool is_lost() const { return disowned_ || lapsed_; }
  [[nodiscard]] bool is_disowned() const { return disowned_; }

 private:
  using Clock = std::chrono::steady_clock;

  Task<GitHubResult<>> renew(const Insister::GiveUp& give_up);

  std::shared_ptr<JobControl> control_;
  std::string subject_;
  Clock::time_point renewed_ = Clock::now();
  Milliseconds pause_{0};
  bool released_ = false;
  Notifier releasing_;
  bool disowned_ = false;
  bool lapsed_ = false;
};

}  // namespace gpu_runner
