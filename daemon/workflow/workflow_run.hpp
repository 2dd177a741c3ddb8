// Runs a workflow on a node as a forge would: needs, conditions, matrices and reusable workflows.
#pragma once

#include <unistd.h>

#include <functional>
#include <memory>
#include <string>

#include "config/settings.hpp"
#include "daemon/queue/queue.hpp"
#include "daemon/workflow/report.hpp"
#include "daemon/workflow/request.hpp"

namespace gpu_runner {

// The store's user wherever jobs have a sandbox.
[[nodiscard]] inline uid_t fetching_user(const SandboxSettings& sandbox) {
  if (::geteuid() != 0 || sandbox.isolation == Isolation::none) return ::geteuid();
  return static_cast<uid_t>(sandbox.first_uid);
}

struct WorkflowText {
  std::string text;
  // What the location's ref stands for. May stay empty where the location had a commit.
  std::string commit;
};

// Fetches the workflows that jobs call. It is asked once for each location.
class WorkflowFetcher {
 public:
  virtual ~WorkflowFetcher() = default;

  virtual Task<Result<WorkflowText>> fetch(WorkflowLocation location) = 0;
};

class RunObserver {
 public:
  virtual ~RunObserver() = default;

  // Only `id`, `name`, `path` and `node_job` are known yet. The rest is in the job's journal.
  virtual void job_submitted(const JobReport& report, std::shared_ptr<NodeJob> job) = 0;
  // It has no journal: it was skipped, unrouted or cancelled, or could not be evaluated.
  virtual void job_not_run(const JobReport& report) = 0;
};

// What a source has already settled with its forge.
struct Placement {
  // Used by the first job that is submitted if it lands on its pool, and otherwise
  // given back at that moment.
  Reservation reservation;
  // As for JobQueue::submit().
  std::string runner_name;
  // Gives Job::receipt for a JobReport::path. A run that is repeated with the same receipts goes on
  // with the jobs that have started, and starts only the others. May be empty.
  std::function<std::string(const std::string& path)> receipt_for;
  // Unless it is empty, no job starts, and those that would have fail for this reason.
  std::string refusal;
};

// The node, the fetcher and the observer must outlive it, and it must outlive run().
class WorkflowRun {
 public:
  WorkflowRun(JobQueue& queue, WorkflowFetcher& fetcher, RunObserver& observer,
              Placement placement = {});
  ~WorkflowRun();

  // Ends when every job has. An error means that none was started: the request's inputs or jobs
  // do not fit the workflow, or a called workflow cannot be loaded. For a workflow of one job
  // without a matrix, or with one leg, the first JobReport has that job's result and outputs, also
  // if it is a call.
  Task<Result<RunReport>> run(Workflow workflow, RunRequest request);

  // As a forge cancels a run: jobs whose `if` still holds, such as always(), go on or start.
  void cancel();
  // Stops every job and starts no other. Both may be called before run(), and again.
  void stop(StopReason reason);

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace gpu_runner
