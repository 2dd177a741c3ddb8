// Cuts a step's or the job's log out of the journal, a block at a time.
#pragma once

#include "daemon/forge/github/job/progress.hpp"
#include "protocol/github/job/services.hpp"

namespace gpu_runner {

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
