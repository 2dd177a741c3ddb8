// What a job's journal has said so far, and its logs, cut out a block at a time.
#pragma once

#include <functional>
#include <map>

#include "protocol/github/job/services.hpp"

namespace gpu_runner {

// What a job's journal has said so far: its steps, and where each one's log lies. The journal is
// untrusted and of any size, so this keeps no log text and only so many steps and annotations.
// The lines of one log are among the journal's records from `offset` on.
struct LogExtent {
  std::uint64_t offset = 0;
  std::int64_t lines = 0;
  // Of their text, as log_line_size() counts it.
  std::uint64_t bytes = 0;
  // No line will be added.
  bool closed = false;
};

// A time, a space, the text and a line feed.
[[nodiscard]] constexpr std::size_t log_line_size(std::string_view text) {
  return text.size() + 30;
}

// What the node says about the job before it starts, such as that it waits for GPUs, is shown as
// part of this step.
constexpr int setup_step = 1;

struct TrackedStep {
  StepStatus status;
  // Rises with each change of `status` that GitHub should hear.
  int revision = 1;
  LogExtent log;
  // Where its StepSummary records are.
  std::vector<std::uint64_t> summaries;
};

class JobProgress {
 public:
  // Gets each line of a step's log with its number there, from 1.
  using LineObserver =
      std::function<void(const std::string& step_id, std::int64_t, std::string_view)>;

  // "Set up job" is running from the start. `traits` are those of the job message. Steps
  // that it does not name get their ids from `job_id`, so that every daemon gives them the same.
  JobProgress(std::map<std::string, StepTraits> traits, std::string job_id, Timestamp start);

  // Reads a bounded amount. False at the journal's present end.
  bool read_some(JournalReader& journal, const LineObserver& observer);
  // Ends the steps that the journal left open, and closes every log.
  void finish(Outcome result);

  [[nodiscard]] bool finished() const { return job_log_.closed; }
  // By number. None is ever removed.
  [[nodiscard]] const std::map<int, TrackedStep>& steps() const { return steps_; }
  [[nodiscard]] const LogExtent& job_log() const { return job_log_; }
  [[nodiscard]] const std::vector<Annotation>& job_annotations() const { return annotations_; }

 private:
  void take(JournalRecord& record, std::uint64_t offset, const LineObserver& observer);
  static void take_step_event(TrackedStep& step, const JournalRecord& record, std::uint64_t offset);
  TrackedStep* introduce(int number, const std::string& name, const std::string& key);
  void keep(Annotation annotation, std::vector<Annotation>& list);

  // Those that no step has claimed yet.
  std::map<std::string, StepTraits> traits_;
  std::string job_id_;
  std::map<int, TrackedStep> steps_;
  LogExtent job_log_;
  std::vector<Annotation> annotations_;
  std::size_t annotation_bytes_ = 0;
};

// How far one log has been read.
class LogCursor {
 public:
  // Step 0 is the job, whose log has every line.
  explicit LogCursor(int step) : step_(step) {}

  // Whether there is a full block, or the end of a closed log. An empty log has no block.
  [[nodiscard]] bool has_block(const LogExtent& log, std::size_t block_size) const;

  // Only when has_block(). The block is never empty, and passes `block_size` by one line at most.
  // It lets the event loop run meanwhile, so `journal` must be the caller's alone.
  Task<Result<LogBlock>> read_block(JournalReader& journal, LogExtent log, std::size_t block_size);
  // Passes over the blocks that an earlier daemon sent, `size` bytes in all. False if they do not
  // end at a line before the last, so that the journal is not as it was then.
  Task<bool> skip(JournalReader& journal, LogExtent log, std::uint64_t size);

 private:
  [[nodiscard]] bool owns(const JournalRecord& record) const;

  int step_;
  std::uint64_t offset_ = 0;
  std::int64_t lines_ = 0;
  std::uint64_t bytes_ = 0;
};

// The summaries of a step's parts as one, as far as they fit into 1 MiB.
[[nodiscard]] std::string read_summary(JournalReader& journal, const TrackedStep& step);

}  // namespace gpu_runner
