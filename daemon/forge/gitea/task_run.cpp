#include "daemon/forge/gitea/task_run.hpp"

#include <algorithm>
#include <chrono>
#include <map>
#include <utility>

#include "daemon/forge/gitea/called_workflows.hpp"
#include "daemon/forge/gitea/task_payload.hpp"
#include "daemon/loop/log.hpp"
#include "support/text.hpp"

namespace gpu_runner {
namespace {

// A disk that stays full longer must not keep a task from failing, and being run elsewhere.
constexpr std::chrono::minutes patience_with_disk{10};
constexpr const char* node_restarted = "the node restarted before this task was reported";

}  // namespace

TaskRun::TaskRun(GiteaConnection& forge, Value task, std::string request_key, const Pool& pool,
                 Reservation reservation)
    : forge_(forge),
      task_(std::move(task)),
      request_key_(std::move(request_key)),
      id_(task_["id"].integer()),
      pool_(&pool),
      reservation_(std::move(reservation)) {
  const auto stored = store();
  if (!stored) log_warning("task {} waits until it can be stored: {}", id_, stored.error().message);
}

TaskRun::TaskRun(GiteaConnection& forge, PendingJob pending)
    : forge_(forge),
      task_(pending.content()["task"]),
      id_(task_["id"].integer()),
      taken_(std::chrono::microseconds(pending.content()["taken"].integer())),
      pending_(std::move(pending)),
      is_resumed_(true) {
  const auto& pools = forge_.queue.pools();
  const auto pool = std::ranges::find(pools, pending_->content()["pool"].string(), &Pool::name);
  if (pool != pools.end()) pool_ = &*pool;
}

Result<> TaskRun::store() {
  const Object content{{"task", task_},
                       {"request_key", request_key_},
                       {"pool", pool_->name},
                       {"taken", std::to_string(taken_.time_since_epoch().count())}};
  TRY_ASSIGN(pending_, PendingJob::create(forge_.state_folder,
                                          pending_job_owner(forge_.registration), content));
  return {};
}

Task<Result<>> TaskRun::store_when_there_is_room() {
  while (!pending_) {
    const auto stored = store();
    if (stored) break;
    if (is_cancelled_ || forge_.queue.stopping() || now() - taken_ > patience_with_disk) {
      co_return fail("the node cannot store this task: {}; make room there, and run the job again",
                     stored.error().message);
    }
    co_await sleep_for(Milliseconds(500));
  }
  co_return Result<>();
}

Task<> TaskRun::run() {
  Result<RunReport> report;
  try {
    report = co_await run_task();
  } catch (const std::exception& error) {
    report = fail("gpu-runner failed unexpectedly: {}", error.what());
  }
  workflow_.reset();
  reservation_.give_back();
  co_await end_remaining_jobs();
  ending_ = ending_of(report);
  ended_.notify();
}

Task<Result<RunReport>> TaskRun::run_task() {
  CO_TRY(co_await store_when_there_is_room());
  CO_TRY_ASSIGN(TaskPayload payload, read_task_payload(task_, forge_));
  steps_ = payload.steps;
  const auto identified = co_await identify_repository(payload.request.base, forge_);
  if (!identified) {
    log_warning(
        "task {} does not get its repository's caches and volumes, as the repository's id is "
        "unknown: {}",
        id_, identified.error().message);
  }
  payload.request.route = [this](const std::vector<std::string>& labels) {
    return forge_.offers.choose(labels, jobs_.empty() ? pool_ : nullptr);
  };
  if (payload.workflow.jobs.front().call) {
    merged_ = std::make_shared<MergedJournal>(forge_.queue, *pending_);
    journal_ = merged_;
  }
  if (is_resumed_) recall_jobs();
  const std::string token = payload.request.base.contexts["github"]["token"].string();
  fetcher_ = std::make_unique<GiteaWorkflowFetcher>(forge_, *pending_, token,
                                                    [this] { return is_cancelled_; });
  workflow_.emplace(forge_.queue, *fetcher_, static_cast<RunObserver&>(*this), placement());
  if (is_cancelled_) workflow_->stop(StopReason::cancelled);
  co_return co_await workflow_->run(std::move(payload.workflow), std::move(payload.request));
}

Placement TaskRun::placement() {
  return {.reservation = std::move(reservation_),
          .runner_name = forge_.registration.name,
          .receipt_for = [this](const std::string& path) { return pending_->receipt(path); },
          .refusal = pending_->is_from_earlier_boot() ? node_restarted : ""};
}

void TaskRun::cancel() {
  if (std::exchange(is_cancelled_, true)) return;
  if (workflow_) workflow_->stop(StopReason::cancelled);
}

bool TaskRun::is_running() const {
  return std::ranges::any_of(
      jobs_, [](const auto& job) { return job->state() == NodeJob::State::running; });
}

void TaskRun::job_submitted(const JobReport& report, std::shared_ptr<NodeJob> job) {
  add_job(pending_->receipt(report.path), job);
  // The task may no longer count as idle, which lets more be fetched.
  forge_.changed.notify();
}

void TaskRun::job_not_run(const JobReport& report) {
  if (!merged_) return;
  merged_->add_note(pending_->receipt(report.path),
                    fmt::format("{}: {}{}{}", report.name, to_string(report.result),
                                report.reason.empty() ? "" : ": ", report.reason));
}

// The run need not come to each of them again, as when it has been cancelled meanwhile.
void TaskRun::recall_jobs() {
  std::map<std::int64_t, std::pair<fs::path, std::shared_ptr<NodeJob>>> by_age;
  for (const fs::path& receipt : pending_->receipts()) {
    if (const auto job = forge_.queue.recall(receipt)) {
      by_age[parse_integer(job->id()).value_or(0)] = {receipt, job};
    }
  }
  for (const auto& [id, found] : by_age) {
    add_job(found.first, found.second);
  }
}

void TaskRun::add_job(const fs::path& receipt, const std::shared_ptr<NodeJob>& job) {
  if (std::ranges::count(jobs_, job->id(), &NodeJob::id) > 0) return;
  jobs_.push_back(job);
  if (merged_) {
    merged_->add_job(receipt, job);
  } else if (jobs_.size() == 1) {
    auto opened = JournalReader::open(job->journal());
    if (opened) journal_ = std::make_shared<JournalFeed>(std::move(*opened));
    if (!opened) log_problem_ = opened.error().message;
  }
}

Task<> TaskRun::end_remaining_jobs() {
  for (const auto& job : jobs_) {
    job->stop(StopReason::cancelled);
  }
  for (const auto& job : jobs_) {
    while (job->state() != NodeJob::State::ended) {
      co_await job->changed().wait();
    }
  }
}

TaskEnding TaskRun::ending_of(const Result<RunReport>& report) const {
  if (!report) return {.reason = report.error().message, .steps = steps_};
  TaskEnding ending{.result = report->result, .steps = steps_};
  if (!report->jobs.empty()) {
    const JobReport& job = report->jobs.front();
    ending.reason = job.reason;
    ending.outputs = job.outputs;
    // The run counts a job that was cancelled on the node as a failure.
    if (job.result == JobResult::cancelled) ending.result = Outcome::cancelled;
  }
  // The forge's echo of a failure that an earlier daemon reported looks like a cancel.
  const bool job_failed =
      !merged_ && !jobs_.empty() && jobs_.front()->ending().result == Outcome::failure;
  if (ending.result == Outcome::cancelled && job_failed)
    ending = {.result = Outcome::failure, .steps = steps_};
  // The journal says so too, but maybe in place of rows that were sent before the power went.
  if (ending.result == Outcome::failure && ending.reason.empty() &&
      pending_->is_from_earlier_boot()) {
    ending.reason = node_restarted;
  }
  if (!log_problem_.empty()) {
    if (!ending.reason.empty()) ending.reason += '\n';
    ending.reason += "this log is incomplete: " + log_problem_;
  }
  return ending;
}

}  // namespace gpu_runner
