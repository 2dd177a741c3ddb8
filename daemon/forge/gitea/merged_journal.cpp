#include "daemon/forge/gitea/merged_journal.hpp"

#include <algorithm>
#include <utility>

#include "daemon/loop/log.hpp"
#include "support/text.hpp"

namespace gpu_runner {

MergedJournal::MergedJournal(JobQueue& queue, PendingJob pending) : pending_(std::move(pending)) {
  const auto progress = pending_.load_progress();
  if (!progress) {
    log_warning("lines of a task's log may be missing or come twice: {}", progress.error().message);
    return;
  }
  for (const Value& part : (*progress)["parts"].array()) {
    const std::string& key = part["key"].string();
    keys_.insert(key);
    chosen_.push_back({key, part["text"].string(), queue.recall(pending_.folder() / key)});
  }
}

void MergedJournal::add_job(const fs::path& receipt, std::shared_ptr<NodeJob> job) {
  add({receipt.filename(), job->name(), std::move(job)});
}

void MergedJournal::add_note(const fs::path& receipt, std::string text) {
  add({receipt.filename(), std::move(text), nullptr});
}

void MergedJournal::add(Part part) {
  if (keys_.insert(part.key).second) waiting_.push_back(std::move(part));
}

std::optional<JournalRecord> MergedJournal::next() {
  if (position_ == chosen_.size() && !choose_next_part()) return std::nullopt;
  const Part& part = chosen_[position_];
  if (!reader_) return begin_part(part);
  auto record = continue_part(part);
  if (!record && !is_order_saved_) save_order();
  return record;
}

void MergedJournal::rewind() {
  position_ = 0;
  reader_.reset();
  offset_ = 0;
}

// A job that still waits for its GPUs has nothing to show, and must not hold up the others.
bool MergedJournal::choose_next_part() {
  const auto next = std::ranges::find_if(waiting_, [](const Part& part) {
    return !part.job || part.job->state() != NodeJob::State::waiting;
  });
  if (next == waiting_.end()) return false;
  chosen_.push_back(std::move(*next));
  waiting_.erase(next);
  save_order();
  return true;
}

// On a full disk the log goes on all the same, and this is tried again.
void MergedJournal::save_order() {
  Array parts;
  for (const Part& part : chosen_) {
    parts.emplace_back(Object{{"key", part.key}, {"text", part.text}});
  }
  const auto saved = pending_.save_progress(Object{{"parts", std::move(parts)}});
  if (!saved && is_order_saved_) log_warning("{}", saved.error().message);
  is_order_saved_ = saved.has_value();
}

JournalRecord MergedJournal::begin_part(const Part& part) {
  if (part.job) {
    reader_ = JournalReader::open(part.job->journal());
  } else {
    ++position_;
  }
  return own_line("==> " + part.text);
}

std::optional<JournalRecord> MergedJournal::continue_part(const Part& part) {
  Result<JournalReader>& reader = *reader_;
  const std::uint64_t before = reader ? reader->offset() : 0;
  if (auto record = reader ? reader->next() : std::nullopt) {
    offset_ += reader->offset() - before;
    // The steps of called jobs are not the task's, so none of them starts or ends here.
    if (!std::holds_alternative<LogLine>(record->event)) record->event = StepPlanned();
    return record;
  }
  if (part.job->state() != NodeJob::State::ended) return std::nullopt;
  const std::string problem = reader ? "" : "; its log is missing: " + reader.error().message;
  reader_.reset();
  ++position_;
  return own_line(
      fmt::format("<== {}: {}{}", part.text, to_string(part.job->ending().result), problem));
}

JournalRecord MergedJournal::own_line(std::string_view text) {
  line_ = utf8_prefix(repair_utf8(text), longest_log_line);
  std::ranges::replace_if(line_, [](char each) { return each == '\n' || each == '\r'; }, ' ');
  offset_ += line_.size();
  return {now(), 0, LogLine{line_}};
}

}  // namespace gpu_runner
