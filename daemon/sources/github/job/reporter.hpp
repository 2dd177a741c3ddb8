// Follows a job's journal and tells GitHub what it says.
#pragma once

#include <list>

#include "daemon/sources/github/job/delivery.hpp"
#include "daemon/sources/github/job/live_feed.hpp"

namespace gpu_runner {

// Its coroutines own it, so its user need not wait for a call that hangs.
class GitHubReporter : public std::enable_shared_from_this<GitHubReporter> {
 public:
  GitHubReporter(const GitHubCaller& caller, const JobAddress& address, const JobServices& services,
                 std::map<std::string, StepTraits> traits, std::string subject);

  void start(const Executor& executor);
  // Ends when GitHub has heard that the job is in progress, or after `limit`.
  Task<> wait_until_announced(Milliseconds limit);
  [[nodiscard]] Result<> follow(const fs::path& journal);

  // Once the journal is whole. Ends when all is sent or has been given up, which is soon when
  // `is_hurried` says so. Gives the steps and the annotations.
  Task<Completion> finish(Outcome result, StopCheck is_hurried);
  // Starts no further call.
  void abandon();

 private:
  using Clock = std::chrono::steady_clock;

  static Task<> keeping_alive(std::shared_ptr<GitHubReporter> self, Task<> task, int* running);
  Task<> read_journal();
  [[nodiscard]] bool is_out_of_patience(Milliseconds failing_for) const;
  Task<> wait_for_deliveries(const StopCheck& is_hurried);

  std::string subject_;
  JobProgress progress_;
  Notifier changed_;
  LiveFeed feed_;
  std::list<Delivery> deliveries_;
  std::optional<JournalReader> journal_;
  int running_feeds_ = 0;
  int running_others_ = 0;

  // Set by finish().
  std::optional<Outcome> result_;
  Clock::time_point ended_;
  std::optional<Clock::time_point> hurried_since_;
  bool abandoned_ = false;
};

}  // namespace gpu_runner
