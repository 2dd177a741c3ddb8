#include "agent/worker/steps/script_step.hpp"

#include "agent/worker/job/shell.hpp"
#include "agent/worker/steps/full_disk.hpp"
#include "support/crypto.hpp"
#include "support/text.hpp"

namespace gpu_runner {
namespace {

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

}  // namespace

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

}  // namespace gpu_runner
