#include "agent/steps/script_step.hpp"

#include "agent/steps/shell.hpp"
#include "support/crypto.hpp"
#include "support/text.hpp"

namespace gpu_runner {
namespace {

// A PATH from `env` or GITHUB_ENV plays no part in finding the shell.
std::optional<fs::path> find_shell(StepRun& run, const std::string& program) {
  if (contains(program, "/")) {
    return run.shop.place.find((run.shop.facts.paths().workspace() / program).string(), "");
  }
  return run.shop.place.find(program,
                             run.frame.job.search_path(run.shop.facts.host_variable("PATH")));
}

Result<Shell> choose_shell(StepRun& run, const std::string& name) {
  const bool has_bash = !name.empty() || find_shell(run, "bash");
  TRY_ASSIGN(Shell shell, parse_shell(name, has_bash ? DefaultShell::bash : DefaultShell::sh));
  const auto program = find_shell(run, shell.program);
  if (!program) {
    return fail(
        "{}: command not found. Install it on the node, where the job's user can run it, "
        "or choose another shell.",
        shell.program);
  }
  shell.program = program->string();
  return shell;
}

// `defaults.run` never applies inside a composite action.
Result<std::string> text_or_default(StepRun& run, const Template& source,
                                    const std::string& fallback) {
  TRY_ASSIGN(const std::string text, evaluate_text(source, run.scope()));
  return text.empty() && run.frame.caller == nullptr ? fallback : text;
}

void log_script(StepRun& run, std::string_view script, const Shell& shell) {
  const auto lines = split(replace_all(trim(script), "\r\n", "\n"), '\n');
  run.log.line(fmt::format("##[group]Run {}", lines.empty() ? "" : lines.front()));
  for (const auto& line : lines) {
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
  TRY_ASSIGN(const fs::path node, run.shop.node_runtimes.program(20, run.log, run.fetching()));
  return Shell{node.string(), "{0}"};
}

}  // namespace

Result<Outcome> run_script(StepRun& run) {
  const Step& step = run.node.step;
  const RunDefaults& defaults = run.shop.defaults;
  const JobPaths& paths = run.shop.facts.paths();
  TRY_ASSIGN(const std::string script, evaluate_text(step.script, run.scope()));
  TRY_ASSIGN(const std::string shell_name, text_or_default(run, step.shell, defaults.shell));
  TRY_ASSIGN(const std::string folder,
             text_or_default(run, step.working_directory, defaults.working_directory));
  TRY_ASSIGN(const Shell shell, choose_shell(run, shell_name));
  log_script(run, script, shell);
  if (std::error_code ignored; !fs::is_directory(paths.workspace() / folder, ignored)) {
    return fail(
        "The working directory '{}' does not exist; create it, or check out the repository, in an "
        "earlier step.",
        (paths.workspace() / folder).string());
  }

  const fs::path file = paths.temp() / (random_uuid() + shell.extension);
  TRY(write_file(file, wrap_script(shell, script)));
  return run_file(run, shell, file, paths.workspace() / folder);
}

Result<Outcome> run_hook(StepRun& run) {
  const fs::path hook = run.node.hook;
  run.log.line(fmt::format("Running the job hook {}", hook.string()));
  if (!path_exists(hook)) {
    return fail("The job hook {} does not exist, or the job's user cannot reach it.",
                hook.string());
  }
  TRY_ASSIGN(const Shell shell, shell_for_hook(run, hook));
  return run_file(run, shell, hook, run.shop.facts.paths().workspace());
}

}  // namespace gpu_runner
