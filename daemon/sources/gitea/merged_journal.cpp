#include "daemon/sources/gitea/merged_journal.hpp"

#include <algorithm>

namespace gpu_runner {

void MergedJournal::add_job(std::string name, std::shared_ptr<NodeJob> job) {
  waiting_.push_back({std::move(name), std::move(job)});
}

void MergedJournal::add_note(std::string text) {
  waiting_.push_back({std::move(text), nullptr});
}

Result<bool> MergedJournal::copy_some() {
  const bool more = reader_ ? copy_lines() : begin_next_part();
  TRY(writer_.flush());
  return more;
}

// A job that still waits for its GPUs has nothing to show, and must not hold up the others.
bool MergedJournal::begin_next_part() {
  const auto next = std::ranges::find_if(waiting_, [](const Part& part) {
    return !part.job || part.job->state() != NodeJob::State::waiting;
  });
  if (next == waiting_.end()) return false;
  current_ = std::move(*next);
  waiting_.erase(next);
  writer_.write(0, LogLine{"==> " + current_.text});
  if (!current_.job) return true;
  auto opened = JournalReader::open(current_.job->journal());
  if (opened) {
    reader_ = std::move(*opened);
  } else {
    writer_.write(0, LogLine{"##[error]" + opened.error().message});
  }
  return true;
}

bool MergedJournal::copy_lines() {
  const std::uint64_t stop = reader_->offset() + mib;
  while (const auto record = reader_->next()) {
    if (std::holds_alternative<LogLine>(record->event)) {
      writer_.write(0, record->event, record->time);
    }
    if (reader_->offset() >= stop) return true;
  }
  if (current_.job->state() != NodeJob::State::ended) return false;
  const Outcome result = current_.job->ending().result;
  writer_.write(0, LogLine{fmt::format("<== {}: {}", current_.text, to_string(result))});
  reader_.reset();
  current_ = {};
  return true;
}

}  // namespace gpu_runner
