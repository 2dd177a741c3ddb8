#include "daemon/forge/github/job/log_blocks.hpp"

#include <algorithm>

#include "daemon/loop/async.hpp"
#include "support/text.hpp"

namespace gpu_runner {
namespace {

constexpr std::uint64_t bytes_between_breaths = 256 * kib;

}  // namespace

bool LogCursor::has_block(const LogExtent& log, std::size_t block_size) const {
  if (log.closed) return lines_ < log.lines;
  return log.bytes - bytes_ >= block_size && lines_ + 1 < log.lines;
}

Task<Result<LogBlock>> LogCursor::read_block(JournalReader& journal, LogExtent log,
                                             std::size_t block_size) {
  // An open log keeps a line back, because the block that ends a blob may not be empty.
  const std::int64_t wanted = log.closed ? log.lines : log.lines - 1;
  LogBlock block{.text = std::string(lines_ == 0 ? byte_order_mark : "")};
  journal.seek(std::max(offset_, log.offset));
  std::uint64_t breathed_at = journal.offset();
  while (lines_ < wanted && block.text.size() < block_size) {
    const auto record = journal.next();
    if (!record) co_return fail("the journal has lost lines that it had");
    const auto* line = std::get_if<LogLine>(&record->event);
    if (line != nullptr && owns(*record)) {
      block.text.append(tick_time(record->time)).append(" ").append(line->text).append("\n");
      ++lines_;
      bytes_ += log_line_size(line->text);
    }
    if (journal.offset() - breathed_at < bytes_between_breaths) continue;
    breathed_at = journal.offset();
    co_await sleep_for(Milliseconds(0));
  }
  offset_ = journal.offset();
  block.is_last = log.closed && lines_ == log.lines;
  block.total_lines = lines_;
  co_return block;
}

Task<bool> LogCursor::skip(JournalReader& journal, LogExtent log, std::uint64_t size) {
  log.closed = false;
  while (size > 0) {
    if (lines_ + 1 >= log.lines) co_return false;
    const auto block = co_await read_block(journal, log, std::min<std::uint64_t>(size, mib));
    if (!block || block->text.size() > size) co_return false;
    size -= block->text.size();
  }
  co_return lines_ > 0;
}

bool LogCursor::owns(const JournalRecord& record) const {
  return step_ == 0 || record.step == step_ || (record.step == 0 && step_ == setup_step);
}

std::string read_summary(JournalReader& journal, const TrackedStep& step) {
  std::string markdown;
  for (const std::uint64_t offset : step.summaries) {
    journal.seek(offset);
    const auto record = journal.next();
    const auto* part = record ? std::get_if<StepSummary>(&record->event) : nullptr;
    const std::string_view separator = markdown.empty() ? "" : "\n";
    if (part == nullptr) continue;
    if (markdown.size() + separator.size() + part->markdown.size() > mib) break;
    markdown.append(separator).append(part->markdown);
  }
  return markdown;
}

}  // namespace gpu_runner
