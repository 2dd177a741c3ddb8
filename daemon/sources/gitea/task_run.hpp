// Runs one fetched task as a workflow of one job, and comes to an ending whatever is wrong with it.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "daemon/sources/gitea/connection.hpp"
#include "daemon/sources/gitea/merged_journal.hpp"
#include "daemon/workflow/engine.hpp"
#include "protocol/gitea/task.hpp"

namespace gpu_runner {

struct TaskEnding {
  Outcome result = Outcome::failure;
  // What the journal does not say, such as why the job did not run. It may have several lines.
  std::string reason;
  Object outputs;
  // How many entries the job has under `steps:`.
  int steps = 0;
};

class TaskRun : private RunObserver {
 public:
  // `reservation` is for `pool`, under whose labels the task was fetched.
  TaskRun(GiteaConnection& forge, Value task, const Pool& pool,
          std::unique_ptr<Reservation> reservation);

  Task<> run();
  // May be called at any time, and again.
  void stop(StopReason reason);

  [[nodiscard]] std::int64_t id() const { return id_; }
  // Whether one of its jobs holds a lease.
  [[nodiscard]] bool is_running() const;
  // Whether it was fetched for this pool and has not yet given the node a job.
  [[nodiscard]] bool is_on_its_way_to(const Pool& pool) const {
    return &pool == &pool_ && jobs_.empty() && !jobs_ended_;
  }
  // Gives the task's journal once, as soon as there is one. It is whole when there is an ending.
  [[nodiscard]] std::optional<JournalReader> take_journal() {
    return std::exchange(journal_, std::nullopt);
  }
  [[nodiscard]] const std::optional<TaskEnding>& ending() const { return ending_; }
  // Notified when there is an ending.
  [[nodiscard]] Notifier& ended() { return ended_; }

 private:
  void job_submitted(const JobReport& report, std::shared_ptr<NodeJob> job) override;
  void job_not_run(const JobReport& report) override;

  Task<Result<RunReport>> run_task();
  [[nodiscard]] RunRequest request_for(GiteaTask task, const JobDefinition& job) const;
  [[nodiscard]] Result<> open_merged_journal();
  Task<> merge_logs();
  [[nodiscard]] TaskEnding ending_of(const Result<RunReport>& report) const;

  GiteaConnection& forge_;
  Value task_;
  std::int64_t id_;
  const Pool& pool_;
  std::unique_ptr<Reservation> reservation_;

  std::unique_ptr<WorkflowFetcher> fetcher_;
  std::optional<WorkflowRun> workflow_;
  std::optional<StopReason> stop_reason_;
  // Holding them keeps their journals.
  std::vector<std::shared_ptr<NodeJob>> jobs_;
  int steps_ = 0;

  std::optional<JournalReader> journal_;
  // Only for a call, and only while there is something left to merge.
  std::optional<MergedJournal> merged_;
  std::string log_problem_;
  bool jobs_ended_ = false;
  Notifier merge_changed_;

  std::optional<TaskEnding> ending_;
  Notifier ended_;
};

}  // namespace gpu_runner
