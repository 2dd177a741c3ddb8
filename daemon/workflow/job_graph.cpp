#include "daemon/workflow/job_graph.hpp"

#include <map>

#include "daemon/loop/task_group.hpp"
#include "daemon/workflow/job_legs.hpp"

namespace gpu_runner {
namespace {

struct Vertex {
  Tally tally;
  Upstream upstream;
  bool ended = false;
  Notifier changed;
};

void fold_in(Upstream& upstream, const Value& need) {
  upstream.all_succeeded &= need["result"].string() == to_string(Outcome::success);
  upstream.any_failed |= need["result"].string() == to_string(Outcome::failure);
}

class JobGraph {
 public:
  JobGraph(RunServices& run, const Frame& frame, Interrupter& interrupter)
      : run_(run), frame_(frame), interrupter_(interrupter) {
    for (const auto& job : frame.workflow->jobs) {
      vertices_.try_emplace(job.key);
    }
  }

  Task<Tally> run() {
    TaskGroup group(run_.executor);
    for (const auto& job : frame_.workflow->jobs) {
      group.start("job " + job.key, run_in_turn(job));
    }
    co_await group.join();
    Tally all;
    for (const auto& job : frame_.workflow->jobs) {
      Tally& tally = vertices_.at(job.key).tally;
      all.count(tally.result);
      all.outputs.set(job.key, tally.context());
      all.append(std::move(tally.reports));
    }
    co_return all;
  }

 private:
  Task<> run_in_turn(const JobDefinition& job) {
    for (const auto& key : job.needs) {
      const auto need = vertices_.find(key);
      while (need != vertices_.end() && !need->second.ended) {
        co_await need->second.changed.wait();
      }
    }
    Vertex& vertex = vertices_.at(job.key);
    try {
      const Scope scope = job_scope(frame_, gather_needs(job, vertex.upstream));
      vertex.tally = co_await run_if_wanted(job, scope, vertex.upstream);
    } catch (const std::exception& error) {
      const Leg whole{
          .id = frame_.id_prefix + job.key, .name = job.key, .path = frame_.path_prefix + job.key};
      vertex.tally = ended_as(run_.dispatcher.not_run(whole, JobResult::failure, error.what()));
    }
    vertex.ended = true;
    vertex.changed.notify();
  }

  Object gather_needs(const JobDefinition& job, Upstream& upstream) const {
    Object needs;
    if (!frame_.is_called()) needs = frame_.request->base.contexts["needs"].object();
    for (const auto& key : job.needs) {
      const auto need = vertices_.find(key);
      if (need == vertices_.end()) continue;
      needs.set(key, need->second.tally.context());
      upstream.all_succeeded &= need->second.upstream.all_succeeded;
      upstream.any_failed |= need->second.upstream.any_failed;
    }
    for (const auto& [key, need] : needs) {
      fold_in(upstream, need);
    }
    return needs;
  }

  Task<Tally> run_if_wanted(const JobDefinition& job, const Scope& scope, Upstream upstream) {
    if (auto report = pass_over(job, scope, upstream)) co_return ended_as(std::move(*report));
    Interrupter own;
    upstream.cancelled = true;
    const Interrupter::Listener listener(interrupter_, [&](const Interruption& interruption) {
      const bool spared = interruption.reach == Interruption::Reach::by_condition &&
                          should_run(frame_, job, scope, upstream).value_or(false);
      if (!spared) own.raise(interruption);
    });
    co_return co_await run_job_legs(run_, frame_, job, scope, own);
  }

  // Nothing if the job is to run.
  std::optional<JobReport> pass_over(const JobDefinition& job, const Scope& scope,
                                     Upstream upstream) {
    const auto report = [&](JobResult result, const std::string& reason) {
      return run_.dispatcher.not_run(unexpanded_leg(frame_, job, scope), result, reason);
    };
    const auto& interruption = interrupter_.raised();
    if (interruption && interruption->reach == Interruption::Reach::every_job) {
      return report(JobResult::cancelled, interruption->cause);
    }
    upstream.cancelled = interruption.has_value();
    const auto wanted = should_run(frame_, job, scope, upstream);
    if (!wanted) return report(JobResult::failure, wanted.error().message);
    if (*wanted) return std::nullopt;
    if (interruption) return report(JobResult::cancelled, interruption->cause);
    const bool held_back = should_run(frame_, job, scope, Upstream()).value_or(false);
    return report(JobResult::skipped,
                  held_back ? "a job that it needs did not succeed" : "its 'if' is false");
  }

  RunServices& run_;
  const Frame& frame_;
  Interrupter& interrupter_;
  std::map<std::string, Vertex> vertices_;
};

}  // namespace

Task<Tally> run_job_graph(RunServices& run, const Frame& frame, Interrupter& interrupter) {
  JobGraph graph(run, frame, interrupter);
  co_return co_await graph.run();
}

}  // namespace gpu_runner
