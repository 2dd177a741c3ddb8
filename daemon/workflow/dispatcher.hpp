// The engine's side that faces outward: it hands legs to the node and tells the observer.
#pragma once

#include <string>

#include "agent/log/secret_masker.hpp"
#include "daemon/workflow/engine.hpp"
#include "daemon/workflow/interruption.hpp"
#include "daemon/workflow/legs.hpp"

namespace gpu_runner {

class Dispatcher {
 public:
  Dispatcher(JobQueue& queue, RunObserver& observer, Placement placement,
             const RunRequest& request);

  // Runs a leg that has steps to its end.
  Task<JobReport> run(const Frame& frame, const JobDefinition& job, const Leg& leg,
                      Interrupter& interrupter);

  // The job that an earlier daemon started for this leg; null if there is none.
  [[nodiscard]] std::shared_ptr<NodeJob> recall(const Leg& leg);

  // Tells the observer of a leg that ends without going to the node.
  JobReport not_run(const Leg& leg, JobResult result, const std::string& reason);

  // With the leg's id and its name, masked.
  [[nodiscard]] JobReport blank_report(const Leg& leg) const;

 private:
  Result<std::shared_ptr<NodeJob>> submit(Job job, const Pool& pool);
  Task<JobReport> await_end(JobReport report, std::shared_ptr<NodeJob> job,
                            Interrupter& interrupter);

  JobQueue& queue_;
  RunObserver& observer_;
  Placement placement_;
  SecretMasker masker_;
};

}  // namespace gpu_runner
