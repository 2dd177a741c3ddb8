// A task's log as Gitea gets it: the lines of a journal, then closing lines, in numbered batches.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "daemon/forge/gitea/log_feed.hpp"
#include "daemon/forge/gitea/step_tracker.hpp"

namespace gpu_runner {

// Holds one batch at a time, and reads the journal again if the server asks for older rows.
class TaskLog {
 public:
  // A task that never ran has no journal.
  void follow(std::shared_ptr<LogFeed> journal) { journal_ = std::move(journal); }
  // The server has so many rows from an earlier daemon. Only before the first batch.
  void resume_at(std::int64_t rows);
  // The journal is whole, and these lines come after it. There must be one at least, because only
  // a new row can seal the log.
  void close(std::vector<std::string> lines);
  [[nodiscard]] bool closed() const { return !closing_.empty(); }

  // The first rows that the server lacks. Reads a bounded amount, so it may be empty although
  // the log is behind.
  [[nodiscard]] const LogBatch& next_batch();
  // Takes the server's answer to that batch: how many rows it has.
  void acknowledge(std::int64_t rows);
  // For a server that found the batch too large.
  void shrink_batches();

  [[nodiscard]] std::int64_t acknowledged() const { return batch_.index; }
  // Whether next_batch() has more to read right now.
  [[nodiscard]] bool behind() const { return !at_end_; }
  [[nodiscard]] bool sealed() const { return batch_.last && batch_.rows.empty(); }
  [[nodiscard]] const StepTracker& steps() const { return steps_; }

 private:
  void read_journal();
  void add_row(Timestamp time, std::string_view text);
  void restart_at(std::int64_t row);

  std::shared_ptr<LogFeed> journal_;
  std::int64_t resumed_at_ = 0;
  // Records before this offset have been given to steps_.
  std::uint64_t tracked_offset_ = 0;
  bool at_end_ = true;
  std::int64_t rows_read_ = 0;
  std::vector<LogRow> closing_;
  LogBatch batch_;
  std::size_t batch_size_ = 0;
  // Below the 1 MiB that web servers allow by default.
  std::size_t batch_limit_ = 512 * kib;
  StepTracker steps_;
};

}  // namespace gpu_runner
