#include "daemon/workflow/workflow_run.hpp"

#include <boost/asio/this_coro.hpp>

#include "daemon/workflow/job_graph.hpp"
#include "daemon/workflow/legs.hpp"

namespace gpu_runner {

struct WorkflowRun::State {
  JobQueue& queue;
  WorkflowFetcher& fetcher;
  RunObserver& observer;
  Placement placement;
  Interrupter interrupter;
};

WorkflowRun::WorkflowRun(JobQueue& queue, WorkflowFetcher& fetcher, RunObserver& observer,
                         Placement placement)
    : state_(std::make_unique<State>(State{queue, fetcher, observer, std::move(placement)})) {}

WorkflowRun::~WorkflowRun() = default;

Task<Result<RunReport>> WorkflowRun::run(Workflow workflow, RunRequest request) {
  Dispatcher dispatcher(state_->queue, state_->observer, std::move(state_->placement), request);
  CO_TRY(keep_jobs(workflow, request.only_jobs));
  CO_TRY_ASSIGN(const Frame frame, first_frame(workflow, request));
  CalledFiles called_files;
  CO_TRY(co_await called_files.load(workflow, request, state_->fetcher));

  const Executor executor = co_await boost::asio::this_coro::executor;
  RunServices services{executor, dispatcher, called_files};
  Tally all = co_await run_job_graph(services, frame, state_->interrupter);
  RunReport report{.result = to_outcome(all.result), .jobs = std::move(all.reports)};
  // Nobody cancelled the run, so the job ran out of time.
  if (report.result == Outcome::cancelled && !state_->interrupter.raised()) {
    report.result = Outcome::failure;
  }
  co_return report;
}

void WorkflowRun::cancel() {
  state_->interrupter.raise({.cause = "the run was cancelled"});
}

void WorkflowRun::stop(StopReason reason) {
  const bool is_shutdown = reason == StopReason::shutdown;
  state_->interrupter.raise(
      {.reason = reason,
       .reach = Interruption::Reach::every_job,
       .cause = is_shutdown ? "the runner is shutting down" : "the run was cancelled"});
}

}  // namespace gpu_runner
