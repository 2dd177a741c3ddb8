// Follows a journal's events to the step states that Gitea shows.
#pragma once

#include <map>
#include <optional>
#include <vector>

#include "protocol/gitea/task.hpp"
#include "protocol/journal/journal.hpp"

namespace gpu_runner {

// Gitea gives each step one range of rows, and shows what lies before and after all ranges as
// set-up and completion. So the ranges have no gaps, and the lines of a background step appear
// under whichever step started last.
class StepTracker {
 public:
  // `row` is the number of log lines before the record.
  void take(const JournalRecord& record, std::int64_t row);

  // The steps that have started. No range goes past the first `rows`.
  [[nodiscard]] std::vector<StepState> states(std::int64_t rows) const;

  // For a job of `steps` steps that has ended: every one of them has a result.
  [[nodiscard]] std::vector<StepState> final_states(std::int64_t rows, int steps,
                                                    Outcome job_result, Timestamp time) const;

 private:
  // One entry of `steps:`, which a `parallel` block makes several steps of the journal.
  struct Entry {
    Timestamp started;
    Timestamp stopped;
    std::int64_t first_row = 0;
    std::optional<std::int64_t> end_row;
    int running = 0;
    Outcome worst = Outcome::skipped;
  };

  void start(const JournalRecord& record, int position, std::int64_t row);
  void end(const JournalRecord& record, Outcome conclusion);
  void close_range(std::int64_t row);

  std::map<int, Entry> entries_;
  // The position of each of the journal's steps that runs.
  std::map<int, int> running_;
  // The position whose range comes last.
  std::optional<int> latest_;
};

}  // namespace gpu_runner
