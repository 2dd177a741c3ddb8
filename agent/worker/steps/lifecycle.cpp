#include "agent/worker/steps/lifecycle.hpp"

#include <algorithm>

#include "agent/worker/steps/action_step.hpp"
#include "agent/worker/steps/blame.hpp"
#include "agent/worker/steps/full_disk.hpp"
#include "agent/worker/steps/script_step.hpp"
#include "support/text.hpp"

namespace gpu_runner {
namespace {

bool is_top_level(const StepRun& run) {
  return run.frame.caller == nullptr;
}

bool wants_markers(const StepRun& run) {
  return !is_top_level(run) && run.services.facts.flag("actions_runner_emit_composite_markers");
}

// The ids of the step and its callers, joined by dots.
std::string scope_path(const StepRun& run) {
  const std::string& id = run.node.step.id;
  return is_top_level(run) ? id : scope_path(*run.frame.caller) + "." + id;
}

std::string marker_text(std::string_view text) {
  constexpr std::size_t longest = 1000;
  std::string escaped(utf8_prefix(text, longest));
  for (const auto& [plain, code] :
       {std::pair{"%", "%25"}, {";", "%3B"}, {"\r", "%0D"}, {"\n", "%0A"}, {"]", "%5D"}}) {
    escaped = replace_all(escaped, plain, code);
  }
  return escaped;
}

void open_log(StepRun& run) {
  if (is_top_level(run)) {
    if (!run.node.step.background) run.services.debugger.note_step(run.log.number());
    run.log.start(name_of(run.node, run.stage, run.scope()),
                  run.stage == Stage::main ? run.node.step.key : "");
  } else if (wants_markers(run)) {
    const std::string name = run.services.log.mask(name_of(run.node, run.stage, run.scope()));
    run.log.line(fmt::format("##[start-action display={};id={}]", marker_text(name),
                             marker_text(scope_path(run))));
  }
}

void close_log(StepRun& run, const StepResult& result) {
  if (is_top_level(run)) {
    run.log.end(result.conclusion);
  } else if (wants_markers(run)) {
    const auto duration = std::chrono::floor<Milliseconds>(now() - run.started);
    run.log.line(fmt::format("##[end-action id={};outcome={};conclusion={};duration_ms={}]",
                             marker_text(scope_path(run)), to_string(result.outcome),
                             to_string(result.conclusion), duration.count()));
  }
}

// A limit that cannot be evaluated is logged, and the step runs without one.
void set_time_limit(StepRun& run) {
  constexpr double longest = 1e7;
  const auto minutes = evaluate_number(run.node.step.timeout_minutes, run.scope(), 0);
  if (!minutes) {
    run.log.error("An error occurred when attempting to determine the step timeout.");
    run.log.error(minutes.error().message);
  } else if (*minutes >= 1) {
    run.watch.set_time_limit(std::chrono::minutes(static_cast<long>(std::min(*minutes, longest))));
  }
}

Result<Outcome> dispatch(StepRun& run) {
  TRY(write_when_there_is_room(run, [&] { return run.open_command_files(); }));
  if (!run.node.hook.empty()) return run_hook(run);
  if (run.node.task) return run.node.task(run).map([] { return Outcome::success; });
  return run.node.step.kind == Step::Kind::run ? run_script(run) : run_action(run);
}

// A step that was stopped counts as stopped, whatever its exit status.
Outcome judge(StepRun& run, const Result<Outcome>& result) {
  if (run.watch.has_timed_out() && run.frame.job.status() != Outcome::cancelled) {
    run.log.error(fmt::format("The action '{}' has timed out after {} minutes.",
                              name_of(run.node, run.stage, run.scope()),
                              run.watch.time_limit().count()));
    return Outcome::failure;
  }
  if (run.watch.has_stopped()) {
    if (is_top_level(run)) run.log.error("The operation was canceled.");
    return Outcome::cancelled;
  }
  if (result) return *result;
  run.log.error(result.error().message);
  const std::string_view cause = runner_cause_in_error(result.error().message);
  if (!cause.empty() && run.effects.runner_cause.empty()) run.effects.runner_cause = cause;
  return Outcome::failure;
}

bool tolerates_failure(StepRun& run) {
  const auto tolerated = evaluate_boolean(run.node.step.continue_on_error, run.scope(), false);
  if (!tolerated) {
    run.log.error(
        "The step failed and an error occurred when attempting to determine whether to continue "
        "on error.");
    run.log.error(tolerated.error().message);
  }
  return tolerated.value_or(false);
}

void register_post(StepRun& run) {
  if (run.stage == Stage::post || run.node.post_is_due || !has_stage(run.node, Stage::post)) return;
  run.node.post_is_due = true;
  run.frame.list.posts.push_back(&run.node);
}

}  // namespace

StepDecision begin_step(StepRun& run) {
  const auto env = run.evaluate_env();
  open_log(run);
  if (run.watch.must_stop()) return StepDecision::skip;
  if (run.stage == Stage::main && run.services.debugger.is_aborted()) return StepDecision::skip;
  if (!env) {
    run.log.error(env.error().message);
    return StepDecision::bad_env;
  }
  const auto wanted = run.evaluate_condition();
  if (!wanted) {
    run.log.error(wanted.error().message);
    return StepDecision::bad_condition;
  }
  if (run.services.facts.debugging()) {
    run.log.line(
        fmt::format("##[debug]Condition {} is {}", condition_of(run.node, run.stage), *wanted));
  }
  return *wanted ? StepDecision::run : StepDecision::skip;
}

StepResult execute_step(StepRun& run) {
  set_time_limit(run);
  run.services.tool_cache.note_step(run.node.step);
  Outcome outcome = judge(run, dispatch(run));
  register_post(run);
  if (!run.collect_effects()) outcome = worse_of(outcome, Outcome::failure);
  const bool tolerated = outcome == Outcome::failure && tolerates_failure(run);
  if (run.watch.has_timed_out() && !tolerated) run.services.log.note_timed_out_step();
  return {outcome, tolerated ? Outcome::success : outcome};
}

StepResult result_of(StepDecision decision) {
  const Outcome outcome = decision == StepDecision::skip ? Outcome::skipped : Outcome::failure;
  return {outcome, outcome};
}

void end_step(StepRun& run, const StepResult& result) {
  const std::string& id = run.node.step.id;
  if (run.stage == Stage::main && !id.empty() && !id.starts_with("__")) {
    run.frame.list.results.set(id, Object{{"outputs", run.effects.outputs},
                                          {"outcome", to_string(result.outcome)},
                                          {"conclusion", to_string(result.conclusion)}});
  }
  settle_blame(run, result.conclusion);
  close_log(run, result);
}

}  // namespace gpu_runner
