// The part of Debugger that deals with a failed step: what it left, its session and its retry.
#include <thread>

#include "agent/worker/debug/session/actor.hpp"
#include "agent/worker/steps/debugger.hpp"

namespace gpu_runner::debug {
namespace {

// The workflow's own step, also for a step of a composite action.
const StepNode& outermost(const StepRun& run) {
  return run.frame.caller == nullptr ? run.node : outermost(*run.frame.caller);
}

bool is_workflows_own(const StepRun& run) {
  return run.frame.caller == nullptr && run.stage == Stage::main && run.node.hook.empty() &&
         !run.node.task;
}

StepResult execute_until(StepRun& run, const StopCheck& should_stop) {
  const std::jthread watcher([&](const std::stop_token& done) {
    while (!done.stop_requested()) {
      if (!should_stop()) continue;
      run.watch.abort();
      return;
    }
  });
  return execute_step(run);
}

}  // namespace

void Debugger::note_failure(const StepRun& run, const Command& command, int status) {
  if (outermost(run).step.background) return;
  const std::lock_guard held(mutex_);
  failed_program_ = {&outermost(run), {&run.place(), command.environment, command.folder}, status};
}

void Debugger::note_output(const StepRun& run, std::string_view bytes) {
  // Only the thread of the other steps sets retrier_.
  if (!outermost(run).step.background && retrier_ != nullptr) retrier_->print(bytes);
}

bool Debugger::wants_session() const {
  const WorkerSpec& spec = facts_.spec();
  return facts_.host().debug.on_failure || spec.pool_debug.on_failure ||
         (spec.pool_debug.on_rerun && facts_.debugging() && is_rerun(spec.job));
}

void Debugger::examine(StepRun& run) {
  const std::lock_guard held(mutex_);
  failure_ = {.failed_step = log_.mask(name_of(run.node, run.stage, run.scope())),
              .verdict = run.watch.has_timed_out() ? "time-out" : "not known yet"};
  if (failed_program_.step == &run.node) {
    failure_.exit_status = failed_program_.status;
    failure_context_ = std::exchange(failed_program_, {}).context;
  } else {
    const Command command = run.command_for({}, facts_.paths().workspace(), {});
    failure_context_ = {&run.place(), command.environment, command.folder};
  }
  shells_.set_context(failure_context_);
}

StepResult Debugger::after_step(StepRun& run, const StepResult& result) {
  const bool fails_job =
      result.conclusion == Outcome::failure && run.frame.job.status() == Outcome::success;
  if (!fails_job || !is_workflows_own(run) || aborted_) return result;
  examine(run);
  const auto turn = take_turn();
  if (!wants_session() || !turn || open(run, Admission::usual) == nullptr) return result;

  StepResult latest = result;
  const auto try_again = [&](const Order& order, Situation& situation, const StopCheck& stop) {
    latest = retry(run, order, stop);
    situation.exit_status = failure_.exit_status;
    return latest.outcome == Outcome::success;
  };
  const Ending ending = wait(run, {.situation = failure_,
                                   .connect_timeout = facts_.host().debug.connect_timeout,
                                   .may_park = true,
                                   .retry = try_again});
  if (ending.kind != Ending::Kind::passed) return result;
  withholds_success_ = !facts_.host().debug.retry_passes;
  const std::string story =
      fmt::format("The step '{}' passed only after someone entered the job", failure_.failed_step);
  if (withholds_success_) {
    run.log.error(story + ", so the job still reports failure. Commit the fix and run it again.");
  } else {
    run.log.warning(story + ".");
  }
  const std::lock_guard held(mutex_);
  failure_ = {};
  return latest;
}

StepResult Debugger::retry(StepRun& run, const Order& order, const StopCheck& should_stop) {
  run.log.say("Debug session: the step runs again.");
  run.node.children.results = {};
  StepRun again(run.services, run.frame, run.node, run.stage, run.log);
  retrier_ = &order;
  const StepResult result =
      again.evaluate_env() ? execute_until(again, should_stop) : result_of(StepDecision::bad_env);
  retrier_ = nullptr;
  log_.flush();
  run.effects.outputs = again.effects.outputs;
  if (result.outcome != Outcome::success) examine(again);
  return result;
}

}  // namespace gpu_runner::debug
