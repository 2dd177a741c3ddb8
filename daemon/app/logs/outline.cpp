#include "daemon/app/logs/outline.hpp"

#include <algorithm>
#include <array>
#include <climits>
#include <functional>

#include "daemon/node/closing/closing.hpp"
#include "support/text.hpp"

namespace gpu_runner::logs {
namespace {

// A journal is untrusted, and could start steps without end.
constexpr std::size_t most_steps = 2048;

void note_line(OutlinedStep& step, std::string_view text, std::uint64_t offset) {
  if (text.starts_with("##[")) {
    if (text.starts_with("##[error]")) step.errors.add(offset);
    step.in_script = text.starts_with("##[group]Run ");
  } else if (!step.in_script && looks_like_error(text)) {
    step.likely_errors.add(offset);
  }
}

std::vector<const OutlinedStep*> steps_where(const std::map<int, OutlinedStep>& steps,
                                             const auto& is_wanted) {
  std::vector<const OutlinedStep*> found;
  for (const auto& [number, step] : steps) {
    if (is_wanted(step)) found.push_back(&step);
  }
  return found;
}

}  // namespace

// Plain "error" would also find -Werror, test_error_paths and "0 errors".
bool looks_like_error(std::string_view line) {
  constexpr std::array<std::string_view, 10> signs{"rror:",       "error[",
                                                   "ERROR",       "FAILED",
                                                   "FATAL",       "fatal:",
                                                   "CMake Error", ": command not found",
                                                   "Exception:",  "Segmentation fault"};
  // pytest marks the lines of a failed assertion so.
  return line.starts_with("E   ") ||
         std::ranges::any_of(signs, [&](std::string_view sign) { return contains(line, sign); });
}

Standing read_standing(const JobFolder& folder) {
  const bool is_second_try = folder.read_record().value_or(JobRecord()).is_second_try();
  return {closing::read_ending(folder), is_second_try ? second_try_steps : 0};
}

void ToldResult::take(const JournalEvent& event) {
  if (const auto* job = std::get_if<JobEnded>(&event)) {
    result_ = job->result;
    step_ = INT_MAX;
  } else if (const auto* steps = std::get_if<StepsEnded>(&event)) {
    result_ = steps->ending.result;
    step_ = steps->open_step;
  }
}

std::optional<Outcome> ToldResult::given(const Standing& standing) const {
  if (!standing.ending.is_null()) return parse_outcome(standing.ending["result"].string());
  return step_ >= standing.first_step ? result_ : std::nullopt;
}

void FirstAndLast::add(std::uint64_t offset) {
  constexpr std::size_t few = 4;
  ++count_;
  if (kept_.size() == 2 * few) kept_.erase(kept_.begin() + few);
  kept_.push_back(offset);
}

bool Outline::read_on(JournalReader& reader, std::uint64_t most_bytes) {
  if (!still_fits(reader)) {
    *this = Outline();
    reader.seek_past(0);
  }
  const std::uint64_t start = reader.offset();
  while (reader.offset() - start < most_bytes) {
    const std::uint64_t begin = reader.offset();
    const auto record = reader.next();
    if (!record) return true;
    take(*record, begin, reader.offset());
    last_offset_ = begin;
    last_time_ = record->time;
  }
  return false;
}

// An agent starts the journal anew. If this one is the same, the reader stands after what is known.
bool Outline::still_fits(JournalReader& reader) const {
  if (!last_offset_) return false;
  reader.seek(*last_offset_);
  const auto record = reader.next();
  return record && record->time == last_time_;
}

OutlinedStep& Outline::step_of(int number) {
  if (const auto known = steps_.find(number); known != steps_.end()) return known->second;
  if (steps_.size() >= most_steps) number = 0;
  OutlinedStep& step = steps_[number];
  step.number = number;
  if (number == 0) step.name = "Outside the steps";
  return step;
}

void Outline::take(const JournalRecord& record, std::uint64_t begin, std::uint64_t end) {
  const JournalEvent& event = record.event;
  result_.take(event);
  if (std::holds_alternative<JobEnded>(event) || std::holds_alternative<StepsEnded>(event)) return;
  OutlinedStep& step = step_of(record.step);
  if (const auto* planned = std::get_if<StepPlanned>(&event)) {
    if (step.number > 0) step.name = utf8_prefix(planned->name, longest_timed_name);
    return;
  }
  if (step.end == 0) step.begin = begin;
  step.end = end;
  step.last_time = record.time;
  if (const auto* line = std::get_if<LogLine>(&event)) note_line(step, line->text, begin);
  if (step.number == 0) return;
  if (const auto* started = std::get_if<StepStarted>(&event)) {
    step.name = utf8_prefix(started->name, longest_timed_name);
    step.started = record.time;
  } else if (const auto* ended = std::get_if<StepEnded>(&event)) {
    step.conclusion = ended->conclusion;
  }
}

std::vector<const OutlinedStep*> Outline::named(std::string_view wanted) const {
  using Test = std::function<bool(const OutlinedStep&)>;
  const auto number = parse_integer(wanted);
  const std::string lower = to_lower(wanted);
  const Test has_number = [&](const OutlinedStep& step) {
    return number > 0 && (step.number == number || step.number % second_try_steps == number);
  };
  const Test has_name = [&](const OutlinedStep& step) {
    const std::string name = to_lower(step.name);
    return name == lower || name == lower + std::string(second_try_suffix);
  };
  // A wrong number must not find the step "Python 3.12".
  const Test has_part = [&](const OutlinedStep& step) {
    return !number && step.number > 0 && contains(to_lower(step.name), lower);
  };
  for (const Test& test : {has_number, has_name, has_part}) {
    if (auto found = steps_where(steps_, test); !found.empty()) return found;
  }
  return {};
}

std::vector<const OutlinedStep*> Outline::failed(const Standing& standing) const {
  const Value& ending = standing.ending;
  // A job that ran out of time may count as cancelled, but it has a verdict.
  const bool job_failed =
      result_.given(standing) == Outcome::failure || !ending["verdict"].is_null();
  const bool has_begun = steps_.lower_bound(standing.first_step) != steps_.end();
  auto found = steps_where(steps_, [&](const OutlinedStep& step) {
    if (has_begun && step.number < standing.first_step) return false;
    const bool cut_short =
        step.conclusion ? step.conclusion == Outcome::cancelled : step.started && !ending.is_null();
    return step.conclusion == Outcome::failure || (job_failed && cut_short);
  });
  if (!found.empty() || !job_failed) return found;
  // The node has failed it, as when it cannot start.
  return steps_where(steps_, [](const OutlinedStep& step) { return step.errors.count() > 0; });
}

}  // namespace gpu_runner::logs
