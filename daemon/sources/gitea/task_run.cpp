#include "daemon/sources/gitea/task_run.hpp"

#include <algorithm>
#include <boost/asio/this_coro.hpp>

#include "config/settings.hpp"
#include "daemon/sources/gitea/called_workflows.hpp"
#include "support/text.hpp"

namespace gpu_runner {
namespace {

Result<Workflow> read_payload(const GiteaTask& task) {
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

}  // namespace

TaskRun::TaskRun(GiteaConnection& forge, Value task, const Pool& pool,
                 std::unique_ptr<Reservation> reservation)
    : forge_(forge),
      task_(std::move(task)),
      id_(task_["id"].integer()),
      pool_(pool),
      reservation_(std::move(reservation)) {}

Task<> TaskRun::run() {
  Result<RunReport> report;
  try {
    report = co_await run_task();
  } catch (const std::exception& error) {
    report = fail("gpu-runner failed unexpectedly: {}", error.what());
  }
  workflow_.reset();
  reservation_.reset();
  forge_.node.changed().notify();
  jobs_ended_ = true;
  merge_changed_.notify();
  while (merged_) {
    co_await merge_changed_.wait();
  }
  ending_ = ending_of(report);
  ended_.notify();
}

Task<Result<RunReport>> TaskRun::run_task() {
  CO_TRY_ASSIGN(GiteaTask task, read_gitea_task(task_, forge_.registration.url));
  CO_TRY_ASSIGN(Workflow workflow, read_payload(task));
  const JobDefinition& job = workflow.jobs.front();
  steps_ = count_steps(job);
  if (job.call) {
    CO_TRY(open_merged_journal());
    const Executor executor = co_await boost::asio::this_coro::executor;
    spawn(executor, "merging the logs of a task", merge_logs());
  }
  fetcher_ = std::make_unique<GiteaWorkflowFetcher>(forge_,
                                                    task.base.contexts["github"]["token"].string());
  workflow_.emplace(forge_.node, *fetcher_, static_cast<RunObserver&>(*this),
                    Placement{std::move(reservation_), pool_.name, forge_.registration.name});
  if (stop_reason_) workflow_->stop(*stop_reason_);
  RunRequest request = request_for(std::move(task), job);
  co_return co_await workflow_->run(std::move(workflow), std::move(request));
}

RunRequest TaskRun::request_for(GiteaTask task, const JobDefinition& job) const {
  const Value github = task.base.contexts["github"];
  task.base.name = job.name.present() ? display_text(job.name) : job.key;
  task.base.origin.ca_pem = forge_.registration.ca_pem;
  if (const std::string& url = forge_.node.settings().actions.url; !url.empty()) {
    task.base.origin.actions_url = url.substr(0, url.find_last_not_of('/') + 1);
  }
  return {.base = std::move(task.base),
          .location = {.repository = github["repository"].string(),
                       .path = github["workflow"].string(),
                       .ref = github["ref"].string(),
                       .commit = github["sha"].string()},
          .dialect = Dialect::gitea_task,
          .inputs = std::move(task.inputs),
          .route = [this](const std::vector<std::string>& labels) {
            return forge_.menu.choose(labels, jobs_.empty() ? &pool_ : nullptr);
          }};
}

void TaskRun::stop(StopReason reason) {
  if (stop_reason_ == reason || stop_reason_ == StopReason::shutdown) return;
  stop_reason_ = reason;
  if (workflow_) workflow_->stop(reason);
}

bool TaskRun::is_running() const {
  return std::ranges::any_of(
      jobs_, [](const auto& job) { return job->state() == NodeJob::State::running; });
}

void TaskRun::job_submitted(const JobReport& report, std::shared_ptr<NodeJob> job) {
  jobs_.push_back(job);
  // The reservation may have been given back, which the node tells nobody.
  forge_.node.changed().notify();
  if (merged_) {
    merged_->add_job(report.name, std::move(job));
  } else if (jobs_.size() == 1 && log_problem_.empty()) {
    auto opened = JournalReader::open(job->journal());
    if (opened) journal_ = std::move(*opened);
    if (!opened) log_problem_ = opened.error().message;
  }
}

void TaskRun::job_not_run(const JobReport& report) {
  if (!merged_) return;
  merged_->add_note(fmt::format("{}: {}{}{}", report.name, to_string(report.result),
                                report.reason.empty() ? "" : ": ", report.reason));
}

// The file is used through its two descriptors alone, so nothing is left behind by a crash.
Result<> TaskRun::open_merged_journal() {
  TRY_ASSIGN(const TempFolder folder, TempFolder::make(forge_.node.state_folder()));
  TRY_ASSIGN(JournalWriter writer, JournalWriter::create(folder.path() / "journal"));
  TRY_ASSIGN(journal_, JournalReader::open(folder.path() / "journal"));
  merged_.emplace(std::move(writer));
  return {};
}

Task<> TaskRun::merge_logs() {
  for (;;) {
    const Result<bool> more = merged_->copy_some();
    if (!more) log_problem_ = more.error().message;
    if (!more || (!*more && jobs_ended_)) break;
    co_await merge_changed_.wait_for(Milliseconds(*more ? 0 : 250));
  }
  merged_.reset();
  merge_changed_.notify();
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
  // Nobody has cancelled it, so it must not look as if somebody had.
  if (ending.result == Outcome::cancelled && stop_reason_ == StopReason::shutdown) {
    ending.result = Outcome::failure;
  }
  if (!log_problem_.empty()) {
    if (!ending.reason.empty()) ending.reason += '\n';
    ending.reason += "this log is incomplete: " + log_problem_;
  }
  return ending;
}

}  // namespace gpu_runner
