// The records from which a task's log is made.
#pragma once

#include <cstdint>
#include <optional>
#include <utility>

#include "protocol/journal/journal.hpp"

namespace gpu_runner {

// Gives the same records in the same order each time, also to the next daemon. So Gitea's count of
// rows is all that it takes to go on with a log.
class LogFeed {
 public:
  virtual ~LogFeed() = default;

  // As JournalReader::next().
  [[nodiscard]] virtual std::optional<JournalRecord> next() = 0;
  // About how many bytes have been read.
  [[nodiscard]] virtual std::uint64_t offset() const = 0;
  virtual void rewind() = 0;
};

// That of a task with one job.
class JournalFeed final : public LogFeed {
 public:
  explicit JournalFeed(JournalReader reader)
      : reader_(std::move(reader)), start_(reader_.offset()) {}

  [[nodiscard]] std::optional<JournalRecord> next() override { return reader_.next(); }
  [[nodiscard]] std::uint64_t offset() const override { return reader_.offset(); }
  void rewind() override { reader_.seek(start_); }

 private:
  JournalReader reader_;
  std::uint64_t start_;
};

}  // namespace gpu_runner
