#include "daemon/forge/gitea/step_tracker.hpp"

#include <algorithm>

#include "support/text.hpp"

namespace gpu_runner {
namespace {

// A journal is untrusted, and must not make the daemon's memory grow at will.
constexpr int most_steps = 10'000;

Outcome worse(Outcome a, Outcome b) {
  for (const Outcome outcome : {Outcome::failure, Outcome::cancelled, Outcome::success}) {
    if (a == outcome || b == outcome) return outcome;
  }
  return Outcome::skipped;
}

}  // namespace

void StepTracker::take(const JournalRecord& record, std::int64_t row) {
  if (const auto* started = std::get_if<StepStarted>(&record.event)) {
    const auto position = parse_integer(started->key).value_or(-1);
    if (position >= 0 && position < most_steps && std::ssize(running_) < most_steps) {
      start(record, static_cast<int>(position), row);
    } else {
      close_range(row);
    }
  } else if (const auto* ended = std::get_if<StepEnded>(&record.event)) {
    end(record, ended->conclusion);
  } else if (std::holds_alternative<JobEnded>(record.event)) {
    close_range(row);
  }
}

void StepTracker::start(const JournalRecord& record, int position, std::int64_t row) {
  if (!running_.emplace(record.step, position).second) return;
  const auto [found, is_new] =
      entries_.emplace(position, Entry{.started = record.time, .first_row = row});
  ++found->second.running;
  if (is_new) {
    if (latest_) entries_[*latest_].end_row = row;
    latest_ = position;
  }
  if (latest_ == position) found->second.end_row.reset();
}

void StepTracker::end(const JournalRecord& record, Outcome conclusion) {
  const auto step = running_.extract(record.step);
  if (step.empty()) return;
  Entry& entry = entries_[step.mapped()];
  --entry.running;
  entry.stopped = record.time;
  entry.worst = worse(entry.worst, conclusion);
}

void StepTracker::close_range(std::int64_t row) {
  if (latest_ && !entries_[*latest_].end_row) entries_[*latest_].end_row = row;
}

std::vector<StepState> StepTracker::states(std::int64_t rows) const {
  std::vector<StepState> states;
  for (const auto& [position, entry] : entries_) {
    StepState state{.position = position, .started = entry.started};
    state.log_index = std::min(entry.first_row, rows);
    state.log_length = std::min(entry.end_row.value_or(rows), rows) - state.log_index;
    if (entry.running == 0) {
      state.result = entry.worst;
      state.stopped = entry.stopped;
    }
    states.push_back(state);
  }
  return states;
}

std::vector<StepState> StepTracker::final_states(std::int64_t rows, int steps, Outcome job_result,
                                                 Timestamp time) const {
  std::vector<StepState> all = states(rows);
  for (StepState& state : all) {
    if (state.result) continue;
    state.result = job_result;
    state.stopped = time;
  }
  for (int position = 0; position < steps; ++position) {
    if (!entries_.contains(position)) all.push_back({position, Outcome::skipped});
  }
  return all;
}

}  // namespace gpu_runner
