// Follows a job's journal and tells GitHub what it says.
#pragma once

#include <list>

#include "daemon/forge/github/job/delivery.hpp"
#include "daemon/forge/github/job/live_feed.hpp"

namespace gpu_runner {

// How long the logs of a job that has ended may hold back its result.
struct Patience {
  // Only for seconds.
  StopCheck is_hurried;
  // For as long as this lasts: no result could be sent either.
  StopCheck is_away;
};

// Its coroutines own it, so its user need not wait for a call that hangs.
class GitHubReporter : public std::enable_shared_from_this<GitHubReporter> {
 public:
  GitHubReporter(Executor executor, const GitHubCaller& caller, const JobAddress& address,
                 const JobServices& services, JobProgress progress,
                 std::shared_ptr<ReportProgress> saved, std::string subject);

  // GitHub hears of steps only when the journal is read to its present end, so nothing that an
  // earlier daemon has said is taken back. May be called again.
  void start();
  // Ends when GitHub has heard that the job is in progress, or after `limit`.
  Task<> wait_until_announced(Milliseconds limit);
  [[nodiscard]] Result<> follow(const fs::path& journal);

  // Once the journal is whole; starts it if need be. Ends when all is sent or has been given up.
  // Gives the steps and the annotations.
  Task<Completion> finish(Outcome result, Patience patience);
  void omit_live_lines() { feed_.abandon(); }
  // Starts no further call.
  void abandon();

 private:
  using Clock = std::chrono::steady_clock;

  void begin(Task<> task, int& running);
  static Task<> keeping_alive(std::shared_ptr<GitHubReporter> self, Task<> task, int* running);
  Task<> read_journal();
  void start_deliveries();
  [[nodiscard]] bool is_out_of_patience(Milliseconds failing_for) const;
  Task<> wait_for_deliveries(const Patience& patience);

  Executor executor_;
  std::string subject_;
  std::shared_ptr<ReportProgress> saved_;
  JobProgress progress_;
  Notifier changed_;
  LiveFeed feed_;
  std::list<Delivery> deliveries_;
  std::optional<JournalReader> journal_;
  bool started_ = false;
  int running_feeds_ = 0;
  int running_others_ = 0;

  // Set by finish().
  std::optional<Outcome> result_;
  Clock::time_point ended_;
  Clock::time_point patient_since_;
  std::optional<Clock::time_point> hurried_since_;
  bool abandoned_ = false;
};

}  // namespace gpu_runner
