#include "daemon/forge/github/job/progress.hpp"

#include <algorithm>

#include "daemon/loop/async.hpp"
#include "support/crypto.hpp"
#include "support/text.hpp"

namespace gpu_runner {
namespace {

using State = StepStatus::State;

constexpr std::size_t bytes_per_read = 256 * kib;
constexpr std::size_t most_steps = 4000;
constexpr std::size_t longest_name = kib;
constexpr std::size_t most_annotations_in_a_list = 30;
constexpr std::size_t most_annotation_bytes = 2 * mib;
constexpr std::size_t most_summaries_in_a_step = 100;

void count_line(LogExtent& log, std::uint64_t offset, std::string_view text) {
  if (log.lines == 0) log.offset = offset;
  ++log.lines;
  log.bytes += log_line_size(text);
}

std::string id_of_own_step(std::string_view job_id, int number) {
  const std::string hex = sha256_hex(fmt::format("{}/{}", job_id, number));
  return fmt::format("{}-{}-4{}-a{}-{}", hex.substr(0, 8), hex.substr(8, 4), hex.substr(13, 3),
                     hex.substr(17, 3), hex.substr(20, 12));
}

StepTraits traits_of_own_step(int number, std::string_view name) {
  if (number == setup_step) return {.type = "runner", .action_name = "setup_job"};
  if (name == "Complete job") return {.type = "runner", .action_name = "complete_job"};
  return {};
}

void end_step(TrackedStep& step, Outcome conclusion, Timestamp time) {
  if (step.status.state == State::pending) step.status.started = time;
  step.status.state = State::ended;
  step.status.ended = time;
  step.status.conclusion = conclusion;
  step.log.closed = true;
  ++step.revision;
}

constexpr std::uint64_t bytes_between_breaths = 256 * kib;

}  // namespace

JobProgress::JobProgress(std::map<std::string, StepTraits> traits, std::string job_id,
                         Timestamp start)
    : traits_(std::move(traits)), job_id_(std::move(job_id)) {
  StepStatus& setup = introduce(setup_step, "Set up job", "")->status;
  setup.state = State::running;
  setup.started = start;
}

bool JobProgress::read_some(JournalReader& journal, const LineObserver& observer) {
  const std::uint64_t limit = journal.offset() + bytes_per_read;
  for (std::uint64_t offset = journal.offset(); offset < limit; offset = journal.offset()) {
    auto record = journal.next();
    if (!record) return false;
    take(*record, offset, observer);
  }
  return true;
}

void JobProgress::finish(Outcome result) {
  for (auto& [number, step] : steps_) {
    if (step.status.state == State::running) end_step(step, result, now());
    if (step.status.state == State::pending) end_step(step, Outcome::skipped, now());
  }
  job_log_.closed = true;
}

void JobProgress::take(JournalRecord& record, std::uint64_t offset, const LineObserver& observer) {
  if (const auto* planned = std::get_if<StepPlanned>(&record.event)) {
    introduce(record.step, planned->name, planned->key);
  } else if (const auto* started = std::get_if<StepStarted>(&record.event)) {
    introduce(record.step, started->name, started->key);
  }
  const auto* line = std::get_if<LogLine>(&record.event);
  const auto found = steps_.find(line != nullptr && record.step == 0 ? setup_step : record.step);
  TrackedStep* step = found == steps_.end() || found->second.log.closed ? nullptr : &found->second;
  if (line != nullptr) {
    count_line(job_log_, offset, line->text);
    if (step == nullptr) return;
    count_line(step->log, offset, line->text);
    observer(step->status.id, step->log.lines, line->text);
  } else if (auto* annotation = std::get_if<Annotation>(&record.event)) {
    keep(std::move(*annotation), step != nullptr ? step->status.annotations : annotations_);
  } else if (step != nullptr) {
    take_step_event(*step, record, offset);
  }
}

void JobProgress::take_step_event(TrackedStep& step, const JournalRecord& record,
                                  std::uint64_t offset) {
  if (const auto* ended = std::get_if<StepEnded>(&record.event)) {
    end_step(step, ended->conclusion, record.time);
  } else if (std::holds_alternative<StepSummary>(record.event)) {
    if (step.summaries.size() < most_summaries_in_a_step) step.summaries.push_back(offset);
  } else if (std::holds_alternative<StepStarted>(record.event) &&
             step.status.state == State::pending) {
    step.status.state = State::running;
    step.status.started = record.time;
    ++step.revision;
  }
}

// Null for a step that is not kept.
TrackedStep* JobProgress::introduce(int number, const std::string& name, const std::string& key) {
  if (number <= 0 || (steps_.size() >= most_steps && !steps_.contains(number))) return nullptr;
  const auto [place, is_new] = steps_.try_emplace(number);
  TrackedStep& step = place->second;
  if (is_new) {
    auto claimed = traits_.extract(key);
    step.status.id = claimed ? key : id_of_own_step(job_id_, number);
    step.status.number = number;
    step.status.traits = claimed ? std::move(claimed.mapped()) : traits_of_own_step(number, name);
  }
  const std::string_view shown = utf8_prefix(name, longest_name);
  if (step.status.state != State::ended && step.status.name != shown) {
    step.status.name = shown;
    ++step.revision;
  }
  return &step;
}

void JobProgress::keep(Annotation annotation, std::vector<Annotation>& list) {
  const std::size_t size = sizeof annotation + annotation.message.size() + annotation.title.size() +
                           annotation.file.size();
  if (list.size() >= most_annotations_in_a_list) return;
  if (annotation_bytes_ + size > most_annotation_bytes) return;
  annotation_bytes_ += size;
  list.push_back(std::move(annotation));
}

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
