#include "daemon/forge/github/job/reporter.hpp"

#include <algorithm>
#include <utility>

#include "daemon/loop/log.hpp"

namespace gpu_runner {
namespace {

using std::chrono::seconds;

constexpr Milliseconds read_interval{100};
// While the job runs, a failing call is repeated for good. Afterwards it holds back the result.
constexpr Milliseconds patience_after_the_end = seconds(120);
constexpr Milliseconds longest_hurried_backlog = seconds(30);
constexpr Milliseconds patience_with_the_feed = seconds(2);

}  // namespace

GitHubReporter::GitHubReporter(Executor executor, const GitHubCaller& caller,
                               const JobAddress& address, const JobServices& services,
                               JobProgress progress, std::shared_ptr<ReportProgress> saved,
                               std::string subject)
    : executor_(std::move(executor)),
      subject_(std::move(subject)),
      saved_(std::move(saved)),
      progress_(std::move(progress)),
      feed_(caller, address, services, *saved_) {
  const Retrier::GiveUp give_up = [this](Milliseconds failing_for) {
    return is_out_of_patience(failing_for);
  };
  for (const auto& sink : services.sinks) {
    deliveries_.emplace_back(sink, fmt::format("sink {}", deliveries_.size()), progress_, changed_,
                             *saved_, subject_, give_up);
  }
}

void GitHubReporter::start() {
  if (std::exchange(started_, true) || abandoned_) return;
  begin(read_journal(), running_others_);
  begin(feed_.run(), running_feeds_);
}

Task<> GitHubReporter::wait_until_announced(Milliseconds limit) {
  const Clock::time_point start = Clock::now();
  while (!std::ranges::all_of(deliveries_, &Delivery::has_announced_job) &&
         time_since(start) < limit) {
    co_await changed_.wait_for(limit - time_since(start));
  }
}

Result<> GitHubReporter::follow(const fs::path& journal) {
  for (Delivery& delivery : deliveries_) {
    TRY(delivery.follow(journal));
  }
  TRY_ASSIGN(journal_, JournalReader::open(journal));
  return {};
}

Task<Completion> GitHubReporter::finish(Outcome result, Patience patience) {
  result_ = result;
  ended_ = Clock::now();
  patient_since_ = ended_;
  start();
  changed_.notify();
  co_await wait_for_deliveries(patience);
  while (running_feeds_ > 0 && time_since(ended_) < patience_with_the_feed) {
    co_await changed_.wait_for(read_interval);
  }
  abandon();
  progress_.finish(result);
  Completion completion{.result = result, .annotations = progress_.job_annotations()};
  for (const auto& [number, step] : progress_.steps()) {
    completion.steps.push_back(step.status);
  }
  co_return completion;
}

void GitHubReporter::abandon() {
  abandoned_ = true;
  for (Delivery& delivery : deliveries_) {
    delivery.abandon();
  }
  feed_.abandon();
  changed_.notify();
}

void GitHubReporter::begin(Task<> task, int& running) {
  ++running;
  spawn(executor_, subject_, keeping_alive(shared_from_this(), std::move(task), &running));
}

Task<> GitHubReporter::keeping_alive(std::shared_ptr<GitHubReporter> self, Task<> task,
                                     int* running) {
  try {
    co_await std::move(task);
  } catch (const std::exception& error) {
    log_error("{}: reporting failed unexpectedly: {}", self->subject_, error.what());
    self->abandon();
  }
  --*running;
  self->changed_.notify();
}

Task<> GitHubReporter::read_journal() {
  const JobProgress::LineObserver observer = [this](const std::string& step_id, std::int64_t number,
                                                    std::string_view text) {
    feed_.add(step_id, number, progress_.job_log().lines, text);
  };
  bool delivering = false;
  while (!abandoned_) {
    const std::uint64_t before = journal_ ? journal_->offset() : 0;
    const bool more = journal_ && progress_.read_some(*journal_, observer);
    if (!more && result_) progress_.finish(*result_);
    if (!more && !std::exchange(delivering, true)) start_deliveries();
    if (progress_.finished()) {
      feed_.finish();
      co_return;
    }
    if (journal_ && journal_->offset() != before) changed_.notify();
    co_await changed_.wait_for(more ? Milliseconds(0) : read_interval);
  }
}

void GitHubReporter::start_deliveries() {
  for (Delivery& delivery : deliveries_) {
    begin(delivery.send_states(), running_others_);
    for (std::size_t lane = 0; lane < Delivery::lane_count; ++lane) {
      begin(delivery.send_logs(lane), running_others_);
    }
  }
}

bool GitHubReporter::is_out_of_patience(Milliseconds failing_for) const {
  if (abandoned_ || !result_) return abandoned_;
  const Milliseconds patience = hurried_since_ ? patience_when_stopping : patience_after_the_end;
  return std::min(failing_for, time_since(patient_since_)) > patience;
}

Task<> GitHubReporter::wait_for_deliveries(const Patience& patience) {
  while (running_others_ > 0 && !abandoned_) {
    if (!hurried_since_ && patience.is_hurried()) hurried_since_ = Clock::now();
    if (!hurried_since_ && patience.is_away()) patient_since_ = Clock::now();
    if (hurried_since_ && time_since(*hurried_since_) > longest_hurried_backlog) {
      log_warning("{}: GitHub does not get all of the log; `gpu-runner logs` has it", subject_);
      co_return;
    }
    co_await changed_.wait_for(read_interval);
  }
}

}  // namespace gpu_runner
