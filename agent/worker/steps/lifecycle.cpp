#include "agent/worker/steps/lifecycle.hpp"

#include <algorithm>

#include "agent/worker/job/shell.hpp"
#include "agent/worker/steps/action_step.hpp"
#include "agent/worker/steps/blame.hpp"
#include "agent/worker/steps/debugger.hpp"
#include "agent/worker/steps/full_disk.hpp"
#include "agent/worker/tools/tool_cache.hpp"
#include "support/crypto.hpp"
#include "support/text.hpp"

namespace gpu_runner {
namespace {

// Runs a `run:` step, or a job hook.

// A PATH from `env` or GITHUB_ENV plays no part in finding the shell.
Result<fs::path> find_shell(StepRun& run, const std::string& program) {
  Place& place = run.place();
  if (contains(program, "/")) {
    return place.find((run.services.facts.paths().workspace() / program).string(), "");
  }
  return place.find(program, run.frame.job.search_path(place.search_path()));
}

// A shell that the node has, but not on the PATH of its jobs, is the settings' fault.
Failure explain_missing_shell(StepRun& run, const std::string& program, const Error& error) {
  const bool is_hidden = !contains(program, "/") && &run.place() == &run.services.sandbox &&
                         find_program(program, "/usr/local/bin:/usr/bin:/bin");
  if (!is_hidden) return Failure(error);
  run.effects.runner_cause =
      fmt::format("The PATH that the runner gives its jobs lacks {}.", program);
  return fail(
      "{}: command not found. The node has it, but not on the job's PATH, '{}'. Correct "
      "job.path or the pool's path in the runner's settings.",
      program, run.place().search_path());
}

Result<Shell> choose_shell(StepRun& run, const std::string& name) {
  const bool wants_bash = name.empty() && run.place().prefers_bash();
  const fs::path bash = wants_bash ? find_shell(run, "bash").value_or(fs::path()) : fs::path();
  const bool falls_back = name.empty() && bash.empty();
  TRY_ASSIGN(Shell shell, parse_shell(name, falls_back ? DefaultShell::sh : DefaultShell::bash));
  const Result<fs::path> program = bash.empty() ? find_shell(run, shell.program) : bash;
  if (!program) return explain_missing_shell(run, shell.program, program.error());
  shell.program = *program;
  return shell;
}

// What only a container has cannot be seen from here, and is left to it.
bool is_missing(const fs::path& folder, const StepPaths& paths) {
  const auto own = paths.from_container ? paths.from_container(folder) : folder;
  return own && !is_folder(*own);
}

// `defaults.run` never applies inside a composite action.
Result<std::string> text_or_default(StepRun& run, const Template& source,
                                    const std::string& fallback) {
  TRY_ASSIGN(const std::string text, evaluate_text(source, run.scope()));
  return text.empty() && run.frame.caller == nullptr ? fallback : text;
}

void log_script(StepRun& run, std::string_view script, const Shell& shell) {
  const std::string_view start =
      script.substr(std::min(script.find_first_not_of(" \t\r\n"), script.size()));
  run.log.line(fmt::format("##[group]Run {}", start.substr(0, start.find_first_of("\r\n"))));
  std::string text = replace_all(script, "\r\n", "\n");
  text.erase(text.find_last_not_of('\n') + 1);
  for (const auto& line : split(text, '\n')) {
    run.log.line(fmt::format("\x1b[36;1m{}\x1b[0m", line));
  }
  run.log.line(fmt::format("shell: {} {}", shell.program, shell.argument_template));
  run.log_env();
  run.log.line("##[endgroup]");
}

Result<Outcome> run_file(StepRun& run, const Shell& shell, const fs::path& file,
                         const fs::path& folder) {
  TRY_ASSIGN(std::vector<std::string> arguments, shell_arguments(shell, file.string()));
  arguments.insert(arguments.begin(), shell.program);
  TRY_ASSIGN(const int status, run.run_process(std::move(arguments), folder, {}));
  if (status == 0) return Outcome::success;
  return fail("Process completed with exit code {}.", status);
}

Result<Shell> shell_for_hook(StepRun& run, const fs::path& hook) {
  if (hook.extension() == ".sh") return choose_shell(run, "");
  if (hook.extension() == ".ps1") return choose_shell(run, "pwsh");
  if (hook.extension() != ".js") {
    return fail("{} is not a valid path to a script. Make sure it ends in '.sh', '.ps1' or '.js'.",
                hook.string());
  }
  TRY_ASSIGN(const fs::path node,
             run.services.node_runtimes.program(20, run.place(), run.log, run.fetching()));
  return Shell{node.string(), "{0}"};
}

Result<Outcome> run_script(StepRun& run) {
  const Step& step = run.node.step;
  const RunDefaults& defaults = run.services.defaults;
  const JobPaths& paths = run.services.facts.paths();
  TRY_ASSIGN(const std::string script, evaluate_text(step.script, run.scope()));
  TRY_ASSIGN(const std::string shell_name, text_or_default(run, step.shell, defaults.shell));
  TRY_ASSIGN(const std::string folder,
             text_or_default(run, step.working_directory, defaults.working_directory));
  TRY_ASSIGN(const Shell shell, choose_shell(run, shell_name));
  log_script(run, script, shell);
  if (is_missing(paths.workspace() / folder, run.place().paths())) {
    return fail(
        "The working directory '{}' does not exist; create it, or check out the repository, in an "
        "earlier step.",
        (paths.workspace() / folder).string());
  }

  const fs::path file = paths.temp() / (random_uuid() + shell.extension);
  TRY(write_when_there_is_room(run, [&] { return write_file(file, wrap_script(shell, script)); }));
  return run_file(run, shell, file, paths.workspace() / folder);
}

Result<Outcome> run_hook(StepRun& run) {
  const fs::path hook = run.node.hook;
  run.log.line(fmt::format("Running the job hook {}", hook.string()));
  run.effects.runner_cause = fmt::format("The runner's job hook {} failed.", hook.string());
  if (!path_exists(hook)) {
    return fail("The job hook {} does not exist, or the job's user cannot reach it.",
                hook.string());
  }
  TRY_ASSIGN(const Shell shell, shell_for_hook(run, hook));
  return run_file(run, shell, hook, run.services.facts.paths().workspace());
}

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
  // It was stopped while it waited for GPUs.
  if (run.watch.has_stopped()) return Outcome::cancelled;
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
  const bool is_in_background = run.node.step.background && run.stage == Stage::main;
  const bool is_in_plan = is_top_level(run) && !is_in_background;
  if (is_in_plan) {
    run.services.gpus.begin_step(run.log.number(), name_of(run.node, run.stage, run.scope()),
                                 run.stop_check());
  }
  set_time_limit(run);
  run.services.tool_cache.note_step(run.node.step);
  Outcome outcome = judge(run, dispatch(run));
  if (is_in_plan && outcome == Outcome::failure && run.effects.runner_cause.empty()) {
    run.effects.runner_cause = run.services.gpus.explain_failure(run.log);
  }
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
  if (result.outcome == Outcome::failure || result.outcome == Outcome::cancelled) {
    run.services.log.note_unfinished_work();
  }
  settle_blame(run, result.conclusion);
  close_log(run, result);
}

}  // namespace gpu_runner
