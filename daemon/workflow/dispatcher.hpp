// The engine's side that faces outward: it hands legs to the node and tells the observer.
#pragma once

#include <functional>
#include <list>
#include <optional>
#include <string>

#include "agent/log/secret_masker.hpp"
#include "daemon/queue/queue.hpp"
#include "daemon/workflow/legs.hpp"
#include "daemon/workflow/workflow_run.hpp"

namespace gpu_runner {

// Carries a cancellation down from a run to its workflows, jobs and legs.
struct Interruption {
  enum class Reach {
    by_condition,  // a job whose `if` still holds is spared
    every_job,
  };

  StopReason reason = StopReason::cancelled;
  Reach reach = Reach::by_condition;
  // For the reports of the jobs that it ends.
  std::string cause;
};

class Interrupter {
 public:
  using Handler = std::function<void(const Interruption&)>;

  // Calls its handler for each interruption from now on, while it lives.
  class Listener {
   public:
    Listener(Interrupter& source, Handler handler);
    Listener(const Listener&) = delete;
    Listener& operator=(const Listener&) = delete;
    ~Listener() { source_.handlers_.erase(place_); }

   private:
    Interrupter& source_;
    std::list<Handler>::iterator place_;
  };

  // Ignored unless it is more severe than the one before.
  void raise(Interruption interruption);
  [[nodiscard]] const std::optional<Interruption>& raised() const { return raised_; }

 private:
  std::optional<Interruption> raised_;
  std::list<Handler> handlers_;
};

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
