// How many runners a scale set lacks, and how many jobs it may ask for. Pure logic.
#pragma once

#include <chrono>
#include <map>
#include <string>

#include "protocol/github/admin/scale_sets.hpp"

namespace gpu_runner {

// GitHub's counts lag behind what the node knows, and include jobs that never arrived. So each
// runner is counted for as long as GitHub is likely to count its job.
class Demand {
 public:
  using Time = std::chrono::steady_clock::time_point;

  Demand(Time start, Milliseconds glance_interval)
      : start_(start), glance_interval_(glance_interval) {}

  void observe(const SetStatistics& statistics) { statistics_ = statistics; }
  [[nodiscard]] const SetStatistics& statistics() const { return statistics_; }

  void runner_started(const std::string& name);
  void runner_took_job(const std::string& name);
  void runner_ended(const std::string& name, Time now);
  // GitHub has said that this runner's job is over.
  void job_finished(const std::string& runner);

  // Assigned jobs that no runner is there or coming for.
  [[nodiscard]] int shortfall(Time now) const;
  // Runners without a job, beyond the jobs that wait.
  [[nodiscard]] int surplus() const;
  // Jobs that have a runner here.
  [[nodiscard]] int served(Time now) const;

  // The set's total: what it serves, and one more if that fits or is already assigned. A set that
  // asked only when there is room would never see a large job on a busy node. So it also asks for
  // a moment in each interval: a job that is queued then has found no idle node.
  [[nodiscard]] int capacity(bool fits, Time now) const;

 private:
  struct Member {
    bool has_job = false;
    Time counted_until = Time::max();
  };

  [[nodiscard]] int without_job() const;
  [[nodiscard]] int waiting() const;

  Time start_;
  Milliseconds glance_interval_;
  SetStatistics statistics_;
  std::map<std::string, Member> runners_;
};

}  // namespace gpu_runner
