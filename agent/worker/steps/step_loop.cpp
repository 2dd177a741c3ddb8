#include "agent/worker/steps/step_loop.hpp"

#include <ranges>

#include "agent/worker/steps/background.hpp"
#include "agent/worker/steps/lifecycle.hpp"

namespace gpu_runner {
namespace {

bool is_control(const Step& step) {
  return step.kind != Step::Kind::run && step.kind != Step::Kind::action;
}

// Wait and cancel steps always run.
Outcome run_control_step(StepRun& run, BackgroundSteps& background) {
  run.log.start(name_of(run.node, run.stage, run.scope()), run.node.step.key);
  const Outcome outcome = background.control(run.node.step, run.log);
  const bool tolerated =
      outcome == Outcome::failure &&
      evaluate_boolean(run.node.step.continue_on_error, run.scope(), false).value_or(false);
  const StepResult result{outcome, tolerated ? Outcome::success : outcome};
  end_step(run, result);
  return result.conclusion;
}

}  // namespace

std::vector<ScheduledStep> schedule(const StepList& list, Stage stage) {
  std::vector<ScheduledStep> steps;
  if (stage == Stage::post) {
    for (StepNode* node : std::views::reverse(list.posts)) {
      steps.push_back({node, stage});
    }
    return steps;
  }
  for (const auto& node : list.nodes) {
    if (has_stage(*node, stage)) steps.push_back({node.get(), stage});
  }
  return steps;
}

Outcome run_steps(StepServices& services, StepFrame& frame,
                  const std::vector<ScheduledStep>& steps) {
  BackgroundSteps background(services, frame);
  for (const auto& [node, stage, number] : steps) {
    StepLog own_log(services.log, number);
    StepLog& log = frame.caller != nullptr ? frame.caller->log : own_log;
    Outcome conclusion = Outcome::success;
    StepDecision decision = StepDecision::run;
    if (node->step.background && stage == Stage::main) {
      conclusion = background.start(*node, number);
    } else if (StepRun run(services, frame, *node, stage, log); is_control(node->step)) {
      conclusion = run_control_step(run, background);
    } else {
      decision = begin_step(run);
      const StepResult result = decision == StepDecision::run
                                    ? services.debugger.after_step(run, execute_step(run))
                                    : result_of(decision);
      end_step(run, result);
      conclusion = result.conclusion;
    }
    frame.status = worse_of(frame.status, conclusion);
    if (frame.caller == nullptr && conclusion == Outcome::failure) frame.job.fail();
    if (frame.caller != nullptr && decision == StepDecision::bad_condition) break;
  }
  return frame.status;
}

}  // namespace gpu_runner
