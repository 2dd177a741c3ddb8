#include "daemon/forge/gitea/task_run.hpp"

#include <algorithm>
#include <chrono>
#include <map>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "config/settings.hpp"
#include "daemon/forge/gitea/connection.hpp"
#include "daemon/forge/gitea/workflow_files.hpp"
#include "daemon/forge/pending_job.hpp"
#include "daemon/loop/log.hpp"
#include "daemon/state/state_folder.hpp"
#include "daemon/workflow/frame.hpp"
#include "daemon/workflow/legs.hpp"
#include "daemon/workflow/request.hpp"
#include "daemon/workflow/workflow_run.hpp"
#include "protocol/gitea/task.hpp"
#include "protocol/http/url.hpp"
#include "protocol/value/json.hpp"
#include "support/files.hpp"
#include "support/text.hpp"

namespace gpu_runner {
namespace {

// Gitea drops other outputs without a word.
bool is_storable(const Object::Entry& output) {
  return output.first.size() <= 255 && output.second.string().size() <= mib;
}

// Turns a fetched task into what the workflow engine runs.
struct TaskPayload {
  // Of exactly one job.
  Workflow workflow;
  // Without a router.
  RunRequest request;
  // How many entries the job has under `steps:`.
  int steps = 0;
};

Result<Workflow> workflow_of(const GiteaTask& task) {
  const std::string& file = task.base.contexts["github"]["workflow"].string();
  auto workflow = read_workflow(file, task.workflow, Dialect::gitea_task);
  if (!workflow) {
    return fail("the workflow is not valid (positions are in the forge's rewritten copy):\n{}",
                render_errors(workflow.error()));
  }
  if (workflow->jobs.size() != 1) {
    return fail("the forge sent {} jobs in one task", workflow->jobs.size());
  }
  return std::move(*workflow);
}

int count_steps(const JobDefinition& job) {
  if (job.steps.empty()) return 0;
  return static_cast<int>(parse_integer(job.steps.back().key).value_or(-1) + 1);
}

RunRequest request_for(GiteaTask task, const JobDefinition& job, const GiteaConnection& forge) {
  const Value github = task.base.contexts["github"];
  task.base.name = job.name.present() ? display_text(job.name) : job.key;
  task.base.origin.ca_pem = forge.registration.ca_pem;
  if (!forge.actions_url.empty()) {
    task.base.origin.actions_url = without_last_slashes(forge.actions_url);
  }
  return {.base = std::move(task.base),
          .location = {.repository = github["repository"].string(),
                       .path = github["workflow"].string(),
                       .ref = github["ref"].string(),
                       .commit = github["sha"].string()},
          .dialect = Dialect::gitea_task,
          .trigger = task.is_called ? Trigger::forge_call : Trigger::forge,
          .inputs = std::move(task.inputs)};
}

Result<TaskPayload> read_task_payload(const Value& fetched, const GiteaConnection& forge) {
  TRY_ASSIGN(GiteaTask task, read_gitea_task(fetched, forge.registration.url));
  TRY_ASSIGN(Workflow workflow, workflow_of(task));
  const int steps = count_steps(workflow.jobs.front());
  RunRequest request = request_for(std::move(task), workflow.jobs.front(), forge);
  return TaskPayload{std::move(workflow), std::move(request), steps};
}

// Asks the forge for the repository's id if the event lacks it, as that of a schedule can. Without
// an answer the job gets stores apart from the repository's other jobs.
Task<Result<>> identify_repository(Job& job, const GiteaConnection& forge) {
  Object github = job.contexts["github"].object();
  if (github["repository_id"].integer() > 0) co_return Result<>();
  HttpRequest request{.url = fmt::format("{}/api/v1/repos/{}", forge.registration.url,
                                         github["repository"].string()),
                      .headers = {{"Authorization", "token " + github["token"].string()}}};
  const auto response = co_await forge.http.send(std::move(request));
  if (!response) co_return fail("{}", response.error().message);
  const auto id = parse_json(response->body).value_or(Value())["id"].integer();
  if (!response->ok() || id <= 0) co_return fail("the forge answered {}", response->status);
  github.set("repository_id", std::to_string(id));
  job.contexts.set("github", std::move(github));
  co_return Result<>();
}

// The built-in checkout is the one action that is known to use no cache.
bool may_use_caches(const JobDefinition& job) {
  return job.call || std::ranges::any_of(job.steps, [](const Step& step) {
           return step.kind == Step::Kind::action && step.uses.repository != "actions/checkout";
         });
}

constexpr int kept_format = 1;

// A disk that stays full longer must not keep a task from failing, and being run elsewhere.
constexpr std::chrono::minutes patience_with_disk{10};
constexpr const char* node_restarted = "the node restarted before this task was reported";

}  // namespace

std::vector<std::string> closing_lines(const TaskEnding& ending) {
  std::vector<std::string> lines = split(ending.reason, '\n');
  if (!lines.empty() && ending.result == Outcome::failure) lines.front().insert(0, "##[error]");
  for (const auto& output : ending.outputs) {
    if (is_storable(output)) continue;
    lines.push_back(fmt::format("##[warning]the output '{}' is too large for the forge",
                                utf8_prefix(output.first, 255)));
  }
  lines.push_back(fmt::format("Result: {}", to_string(ending.result)));
  return lines;
}

Object outputs_to_send(const TaskEnding& ending) {
  Object outputs;
  for (const auto& output : ending.outputs) {
    // Outputs are write-once, and the legs of a matrix share them.
    if (is_storable(output) && !output.second.string().empty()) {
      outputs.set(output.first, output.second);
    }
  }
  return outputs;
}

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

// Whatever is wrong with the task, run() reports it.
void TaskRun::find_pool() {
  const auto payload = read_task_payload(task_, forge_);
  if (!payload) return;
  const JobDefinition& job = payload->workflow.jobs.front();
  is_call_ = job.call.has_value();
  const auto runs_on = evaluate_runs_on(job, Scope());
  if (is_call_ || !runs_on) return;
  forge_.pool_labels.note_job(runs_on->labels, taken_);
  const auto pool = forge_.choose_pool(runs_on->labels, pool_);
  if (!pool || *pool == pool_) return;
  pool_ = *pool;
  reservation_.give_back();
  if (!is_resumed_) reservation_ = forge_.queue.reserve(*pool_);
  came_unasked_ = !reservation_;
}

Result<const Pool*> TaskRun::pool_for(const Labels& labels) {
  auto pool = forge_.choose_pool(labels, jobs_.empty() ? pool_ : nullptr);
  if (!is_call_) return pool;
  if (!pool) {
    return bad_input(
        "{}. This forge hands a call to any node; put runs-on beside the caller's uses to choose "
        "one",
        pool.error().message);
  }
  if ((*pool)->gpus > 0 || forge_.pool_of_calls == nullptr) forge_.pool_of_calls = *pool;
  return pool;
}

bool TaskRun::waits_unasked() const {
  return came_unasked_ && !ending_ &&
         (jobs_.empty() || jobs_.front()->state() == NodeJob::State::waiting);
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

// The next daemon must not depend on the forge for a task whose jobs have begun.
Task<> TaskRun::restore_cache_mode(JobDefinition& job, const RunRequest& request) {
  if (!job.cache_mode.empty() || !may_use_caches(job)) co_return;
  const fs::path kept = pending_->folder() / "cache-mode.json";
  if (!jobs_.empty()) {
    if (const auto stored = load_document(kept, kept_format))
      job.cache_mode = (*stored)["mode"].string();
    co_return;
  }
  job.cache_mode = co_await read_cache_mode(*fetcher_, request, job.key);
  if (job.cache_mode.empty()) co_return;
  const auto stored = store_document(kept, kept_format, {{"mode", job.cache_mode}});
  if (!stored) log_warning("a task's cache-mode is not kept: {}", stored.error().message);
}

Task<Result<RunReport>> TaskRun::run_task() {
  CO_TRY(co_await store_when_there_is_room());
  CO_TRY_ASSIGN(TaskPayload payload, read_task_payload(task_, forge_));
  steps_ = payload.steps;
  forge_.last_repository = full_repository_name(payload.request.base);
  const auto identified = co_await identify_repository(payload.request.base, forge_);
  if (!identified) {
    log_warning(
        "task {} does not get its repository's caches and volumes, as the repository's id is "
        "unknown: {}",
        id_, identified.error().message);
  }
  payload.request.route = [this](const RunsOn& runs_on) { return pool_for(runs_on.labels); };
  if (payload.workflow.jobs.front().call) {
    merged_ = std::make_shared<MergedJournal>(forge_.queue, *pending_);
    journal_ = merged_;
  }
  if (is_resumed_) recall_jobs();
  const std::string token = payload.request.base.contexts["github"]["token"].string();
  fetcher_ = make_workflow_fetcher(forge_, *pending_, token, [this] { return is_cancelled_; });
  co_await restore_cache_mode(payload.workflow.jobs.front(), payload.request);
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
