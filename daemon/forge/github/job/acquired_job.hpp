// The life of one job that GitHub has handed over: it is run, reported and always completed. A
// daemon may end at any point of it; the next one goes through it again from the job's PendingJob.
#pragma once

#include <memory>
#include <optional>
#include <string>

#include "daemon/forge/github/context.hpp"
#include "daemon/forge/github/job/assignment.hpp"
#include "daemon/forge/github/job/job_lock.hpp"
#include "daemon/forge/github/job/reporter.hpp"
#include "daemon/loop/async.hpp"
#include "protocol/github/auth/runner_auth.hpp"
#include "protocol/github/job/message.hpp"

namespace gpu_runner {

// Nothing happens until run().
class AcquiredJob {
 public:
  // Stores the pending job. Without a reservation it waits for GPUs, with the lock renewed
  // meanwhile.
  AcquiredJob(GitHubContext& github, const Pool& pool, std::shared_ptr<RunnerAuth> auth,
              Assignment assignment, Reservation reservation);
  AcquiredJob(GitHubContext& github, const Pool& pool, std::shared_ptr<RunnerAuth> auth,
              LeftJob left);

  // Ends when the job's processes are gone and GitHub has its result, or can no longer be told.
  // Whatever is wrong with the message becomes the reason of a failed job. While the node is
  // stopping, a failing GitHub is waited for only briefly. It throws nothing.
  Task<> run();

  // For JobCancellation, whose `timeout` bounds the steps that still run. May be called at any
  // time, and again. Ends when the next daemon would know of it too.
  Task<> cancel(Milliseconds timeout);

  // The message's jobId, which JobCancellation names.
  [[nodiscard]] const std::string& id() const { return address_.job_id; }
  [[nodiscard]] bool waits_for_other_pool() const {
    return !assignment_.other_pool.empty() && (!job_ || job_->state() == NodeJob::State::waiting);
  }

 private:
  AcquiredJob(GitHubContext& github, const Pool& pool, std::shared_ptr<RunnerAuth> auth,
              Assignment assignment);

  // These give nothing if the job is left to the next daemon.
  Task<std::optional<Completion>> run_guarded(JobLock& lock, TaskGroup& background);
  Task<std::optional<Completion>> run_and_report(JobLock& lock, TaskGroup& background);

  [[nodiscard]] Result<> may_start() const;
  [[nodiscard]] JobLock::Purpose purpose_of_renewal() const;
  Task<Result<>> submit(JobMessage message);
  void follow();
  Task<> watch(const JobLock& lock);
  Task<Completion> report_ending(const JobLock& lock);
  Task<Completion> refuse(const JobLock& lock, std::string cause);
  [[nodiscard]] Patience patience(const JobLock& lock) const;
  [[nodiscard]] std::optional<Timestamp> kill_time() const;
  [[nodiscard]] bool is_called_off() const { return kill_time() || github_.is_shutting_down(); }

  GitHubContext& github_;
  const Pool& pool_;
  std::shared_ptr<RunnerAuth> auth_;
  Assignment assignment_;
  JobAddress address_;
  std::string subject_;
  Reservation reservation_;
  std::shared_ptr<ReportProgress> saved_;
  bool is_adopted_ = false;
  bool is_from_earlier_boot_ = false;
  JobServices services_;
  std::shared_ptr<GitHubReporter> reporter_;
  // Holding it keeps its journal.
  std::shared_ptr<NodeJob> job_;
};

}  // namespace gpu_runner
