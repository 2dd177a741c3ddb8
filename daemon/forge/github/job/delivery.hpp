// Brings one sink up to date with a job's progress: step states, logs and summaries.
#pragma once

#include <set>

#include "daemon/forge/github/job/assignment.hpp"
#include "daemon/forge/github/job/progress.hpp"
#include "daemon/forge/github/job/retrier.hpp"

namespace gpu_runner {

// Its coroutines run side by side, so that a slow upload does not hold back the states. Each ends
// when the progress is finished and all is sent or given up.
class Delivery {
 public:
  // How many logs are sent at once. Each takes three calls, and the job's result waits for all.
  static constexpr std::size_t lane_count = 4;

  // `changed` is notified when the progress has changed. `name` tells the job's sinks apart in the
  // saved progress. All that it refers to outlives it.
  Delivery(std::shared_ptr<ReportSink> sink, std::string name, const JobProgress& progress,
           Notifier& changed, ReportProgress& saved, const std::string& subject,
           const Retrier::GiveUp& give_up);

  // Before the progress has its first line.
  Result<> follow(const fs::path& journal);
  // Starts no further call.
  void abandon() { abandoned_ = true; }

  Task<> send_states();
  Task<> send_logs(std::size_t lane);

  // Whether the server has been told that the job is in progress.
  [[nodiscard]] bool has_announced_job() const { return !sent_revisions_.empty(); }

 private:
  struct OpenLog {
    LogCursor cursor;
    std::unique_ptr<LogUpload> upload;
    int restarts = 0;
    // Sent whole, or given up.
    bool done = false;
    // A lane is sending one of its blocks.
    bool taken = false;
  };

  struct Lane {
    Retrier calls;
    std::optional<JournalReader> journal;
  };

  Task<bool> send_one_thing(Lane& lane);
  [[nodiscard]] bool has_block(int number, const LogExtent& extent);
  Task<> take_block(Lane& lane, int number, std::string step_id, LogExtent extent);
  Task<> send_block(Lane& lane, int number, std::string step_id, LogExtent extent);
  Task<> open_upload(Lane& lane, int number, std::string step_id, LogExtent extent);
  Task<> send_summary(Lane& lane, const TrackedStep& step);
  [[nodiscard]] std::string note_of(std::string_view kind, int number) const;

  std::shared_ptr<ReportSink> sink_;
  std::string name_;
  const JobProgress& progress_;
  Notifier& changed_;
  ReportProgress& saved_;
  std::string subject_;
  Retrier state_calls_;
  std::vector<Lane> lanes_;
  bool abandoned_ = false;
  // By step number; the job's log is 0.
  std::map<int, int> sent_revisions_;
  std::map<int, OpenLog> logs_;
  std::set<int> sent_summaries_;
};

}  // namespace gpu_runner
