#include "daemon/workflow/job_legs.hpp"

#include "daemon/loop/task_group.hpp"
#include "daemon/workflow/selection.hpp"

namespace gpu_runner {
namespace {

using Reports = std::vector<JobReport>;

// An unrouted leg is left out: on a forge it would wait for another runner, and stop nothing.
bool sets_off_fail_fast(const JobReport& leg) {
  return (leg.result == JobResult::failure && !leg.tolerated) || leg.result == JobResult::cancelled;
}

class JobLegs {
 public:
  JobLegs(RunServices& run, const Frame& frame, const JobDefinition& job, const Scope& scope,
          Interrupter& interrupter)
      : run_(run), frame_(frame), job_(job), scope_(scope), interrupter_(interrupter) {}

  Task<Tally> run() {
    const auto strategy = evaluate_strategy(job_.strategy, scope_);
    if (!strategy) co_return without_legs(JobResult::failure, strategy.error().message);
    const auto chosen = chosen_legs(*strategy, frame_.request->only_legs);
    if (chosen.empty()) co_return without_legs(JobResult::skipped, "no leg matches --matrix");
    run_.legs += chosen.size();
    if (run_.legs > max_run_legs) co_return without_legs(JobResult::failure, too_many_legs());

    std::vector<Reports> reports(chosen.size());
    TaskGroup group(run_.executor);
    for (std::size_t slot = 0; slot < chosen.size(); ++slot) {
      co_await group.wait_for_room(strategy->max_parallel);
      group.start("job " + job_.key, run_and_count(*strategy, chosen[slot], reports[slot]));
    }
    co_await group.join();
    for (auto& of_leg : reports) {
      // A leg has no report only if its coroutine threw.
      if (of_leg.empty()) tally_.count(JobResult::failure);
      tally_.append(std::move(of_leg));
    }
    co_return std::move(tally_);
  }

 private:
  Tally without_legs(JobResult result, const std::string& reason) {
    return ended_as(run_.dispatcher.not_run(unexpanded_leg(frame_, job_, scope_), result, reason));
  }

  Task<> run_and_count(const Strategy& strategy, std::size_t index, Reports& reports) {
    const Leg leg = make_leg(frame_, job_, scope_, strategy, index);
    reports = co_await run_leg(leg);
    const JobReport& own = reports.front();
    tally_.count_leg(own);
    if (strategy.fail_fast && sets_off_fail_fast(own)) {
      interrupter_.raise({.cause = fmt::format("fail-fast after '{}'", own.name)});
    }
  }

  // The leg's own report comes first.
  Task<Reports> run_leg(const Leg& leg) {
    Reports reports;
    const auto& interruption = interrupter_.raised();
    if (interruption && !run_.dispatcher.recall(leg)) {
      reports.push_back(run_.dispatcher.not_run(leg, JobResult::cancelled, interruption->cause));
    } else if (job_.call) {
      reports = co_await run_call(leg);
    } else {
      reports.push_back(co_await run_.dispatcher.run(frame_, job_, leg, interrupter_));
    }
    co_return reports;
  }

  Task<Reports> run_call(const Leg& leg) {
    auto inner = enter_call(frame_, *job_.call, leg);
    if (!inner) {
      co_return Reports(1, run_.dispatcher.not_run(leg, JobResult::failure, inner.error().message));
    }
    inner->location.commit = run_.called_files.commit_of(inner->location);
    Tally jobs = co_await run_job_graph(run_, *inner, interrupter_);
    jobs.reports.insert(jobs.reports.begin(), call_report(leg, *inner, jobs));
    co_return std::move(jobs.reports);
  }

  JobReport call_report(const Leg& leg, const Frame& inner, const Tally& jobs) {
    JobReport report = run_.dispatcher.blank_report(leg);
    report.result = jobs.result;
    if (jobs.result == JobResult::skipped) return report;
    Scope scope = workflow_scope(inner);
    scope.contexts.set("jobs", jobs.outputs);
    auto outputs = in_key("outputs", evaluate_text_map(inner.workflow->call_outputs, scope));
    if (!outputs) return run_.dispatcher.not_run(leg, JobResult::failure, outputs.error().message);
    report.outputs = std::move(*outputs);
    return report;
  }

  RunServices& run_;
  const Frame& frame_;
  const JobDefinition& job_;
  const Scope& scope_;
  Interrupter& interrupter_;
  Tally tally_;
};

}  // namespace

Task<Tally> run_job_legs(RunServices& run, const Frame& frame, const JobDefinition& job,
                         const Scope& scope, Interrupter& interrupter) {
  JobLegs legs(run, frame, job, scope, interrupter);
  co_return co_await legs.run();
}

}  // namespace gpu_runner
