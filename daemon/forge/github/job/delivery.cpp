#include "daemon/forge/github/job/delivery.hpp"

#include <algorithm>

#include "daemon/loop/log.hpp"

namespace gpu_runner {
namespace {

constexpr Milliseconds state_interval{500};
constexpr int most_restarts_of_a_log = 20;

}  // namespace

Delivery::Delivery(std::shared_ptr<ReportSink> sink, std::string name, const JobProgress& progress,
                   Notifier& changed, ReportProgress& saved, const std::string& subject,
                   const Retrier::GiveUp& give_up)
    : sink_(std::move(sink)),
      name_(std::move(name)),
      progress_(progress),
      changed_(changed),
      saved_(saved),
      subject_(subject),
      state_calls_(subject, give_up) {
  while (lanes_.size() < lane_count) {
    lanes_.push_back({Retrier(subject, give_up)});
  }
}

Result<> Delivery::follow(const fs::path& journal) {
  for (Lane& lane : lanes_) {
    TRY_ASSIGN(lane.journal, JournalReader::open(journal));
  }
  return {};
}

Task<> Delivery::send_states() {
  std::map<int, int> revisions;
  std::vector<StepStatus> news;
  // Each try says what is true by then.
  const auto attempt = [&] {
    news.clear();
    for (const auto& [number, step] : progress_.steps()) {
      const auto sent = sent_revisions_.find(number);
      if (sent == sent_revisions_.end() || sent->second != step.revision)
        news.push_back(step.status);
      revisions[number] = step.revision;
    }
    return sink_->update_steps(news);
  };
  const auto is_sent = [&](const auto& entry) {
    const auto sent = sent_revisions_.find(entry.first);
    return sent != sent_revisions_.end() && sent->second == entry.second.revision;
  };
  while (!abandoned_) {
    if (std::ranges::all_of(progress_.steps(), is_sent)) {
      if (progress_.finished()) co_return;
      co_await changed_.wait();
      continue;
    }
    const auto sent = co_await state_calls_.with_retries("report the steps", attempt);
    if (!sent) log_warning("{}: cannot report the steps: {}", subject_, sent.error().message);
    sent_revisions_ = revisions;
    changed_.notify();
    const auto start = std::chrono::steady_clock::now();
    while (!progress_.finished() && !abandoned_ && time_since(start) < state_interval) {
      co_await changed_.wait_for(state_interval - time_since(start));
    }
  }
}

Task<> Delivery::send_logs(std::size_t lane) {
  while (!abandoned_) {
    const bool nothing_to_come =
        progress_.finished() && sent_revisions_.size() == progress_.steps().size();
    const bool sent = co_await send_one_thing(lanes_[lane]);
    if (sent) continue;
    if (nothing_to_come) co_return;
    co_await changed_.wait_for(std::chrono::seconds(1));
  }
}

// Steps come before the job, because their logs are what a reader opens first.
Task<bool> Delivery::send_one_thing(Lane& lane) {
  if (!lane.journal || !has_announced_job()) co_return false;
  for (const auto& [number, step] : progress_.steps()) {
    if (!sent_revisions_.contains(number)) continue;
    if (has_block(number, step.log)) {
      co_await take_block(lane, number, step.status.id, step.log);
      co_return true;
    }
    if (step.log.closed && !step.summaries.empty() && sent_summaries_.insert(number).second) {
      co_await send_summary(lane, step);
      co_return true;
    }
  }
  if (!has_block(0, progress_.job_log())) co_return false;
  co_await take_block(lane, 0, std::string(), progress_.job_log());
  co_return true;
}

bool Delivery::has_block(int number, const LogExtent& extent) {
  const auto [place, is_new] = logs_.try_emplace(number, OpenLog{LogCursor(number)});
  OpenLog& log = place->second;
  if (is_new) log.done = saved_.get(note_of("log", number)).boolean();
  return !log.done && !log.taken && log.cursor.has_block(extent, sink_->block_size());
}

Task<> Delivery::take_block(Lane& lane, int number, std::string step_id, LogExtent extent) {
  OpenLog& log = logs_.at(number);
  log.taken = true;
  co_await send_block(lane, number, std::move(step_id), extent);
  log.taken = false;
}

Task<> Delivery::send_block(Lane& lane, int number, std::string step_id, LogExtent extent) {
  OpenLog& log = logs_.at(number);
  if (!log.upload) co_return co_await open_upload(lane, number, std::move(step_id), extent);
  const auto give_up = [&](std::string_view cause) {
    log.done = true;
    log_error("{}: GitHub does not get the log of {}: {}; `gpu-runner logs` has all of it",
              subject_, number == 0 ? "the job" : fmt::format("step {}", number), cause);
  };
  const auto block = co_await log.cursor.read_block(*lane.journal, extent, sink_->block_size());
  if (!block) co_return give_up(block.error().message);
  const auto attempt = [&] { return log.upload->append(*block); };
  const auto fate = co_await lane.calls.with_retries("upload a log", attempt);
  if (!fate) co_return give_up(fate.error().message);
  const std::string note = note_of("log", number);
  if (*fate == BlockFate::stored) {
    saved_.set(note, block->is_last ? Value(true) : Value(log.upload->resumable_size()));
    co_return;
  }
  saved_.set(note, 0);
  if (++log.restarts > most_restarts_of_a_log) co_return give_up("its upload keeps being cut");
  log.cursor = LogCursor(number);
  log.upload.reset();
  co_await sleep_for(Milliseconds(100) * log.restarts);
}

// A log's note is true once it is whole, and until then the size from which it can go on.
Task<> Delivery::open_upload(Lane& lane, int number, std::string step_id, LogExtent extent) {
  const std::int64_t noted = saved_.get(note_of("log", number)).integer();
  const auto held = static_cast<std::uint64_t>(std::max<std::int64_t>(noted, 0));
  LogCursor cursor(number);
  const bool goes_on = co_await cursor.skip(*lane.journal, extent, held);
  OpenLog& log = logs_.at(number);
  if (goes_on) log.cursor = cursor;
  log.upload = sink_->open_log(std::move(step_id), goes_on ? held : 0);
}

Task<> Delivery::send_summary(Lane& lane, const TrackedStep& step) {
  const std::string note = note_of("summary", step.status.number);
  if (saved_.get(note).boolean()) co_return;
  const std::string markdown = read_summary(*lane.journal, step);
  if (markdown.empty()) co_return;
  const auto attempt = [&] { return sink_->store_summary(step.status.id, markdown); };
  const auto stored = co_await lane.calls.with_retries("upload a summary", attempt);
  if (stored) co_return saved_.set(note, true);
  log_error("{}: GitHub does not get the summary of step {}: {}", subject_, step.status.number,
            stored.error().message);
}

std::string Delivery::note_of(std::string_view kind, int number) const {
  return fmt::format("{} {} {}", name_, kind, number);
}

}  // namespace gpu_runner
