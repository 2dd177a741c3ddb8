#include "agent/worker/official/installation.hpp"

#include <system_error>

#include "protocol/value/json.hpp"
#include "support/crypto.hpp"
#include "support/shell.hpp"
#include "support/text.hpp"

namespace gpu_runner::official {
namespace {

// The runner goes on after a hook that fails. If the worker has not been told, the job's code could
// tell it instead, so the hook then ends the runner.
constexpr const char* hook_text = R"(stem=${{0%.sh}}
{{ env -0 >"$stem.draft" && mv "$stem.draft" "$stem.call"; }} || kill -KILL "$PPID"
until [ -e "$stem.answer" ]; do sleep 0.05 || kill -KILL "$PPID"; done
cat "$stem.answer"
[ ! -e "$stem.refused" ] || exec sleep infinity
{}
)";

Result<Object> decode_object(const std::string& base64) {
  const auto value = parse_json(without_bom(from_base64(base64).value_or("")));
  if (value && value->is_object()) return value->object();
  return fail("its just-in-time configuration cannot be read");
}

// Jobs then have the same paths under either runner, and ccache hits across them.
Result<std::string> with_work_folder(const std::string& config, const fs::path& folder) {
  TRY_ASSIGN(Object files, decode_object(config));
  TRY_ASSIGN(Object settings, decode_object(files[".runner"].string()));
  settings.set("workFolder", folder.string());
  files.set(".runner", to_base64(to_json(settings)));
  return to_base64(to_json(files));
}

// It writes beside its bin/, and looks through a link to find that.
Result<> copy_release(const JobPaths& paths) {
  const fs::path& own = paths.official_runner();
  std::error_code error;
  fs::copy(paths.official_release() / "bin", own / "bin", fs::copy_options::recursive, error);
  if (!error) fs::create_symlink(paths.official_release() / "externals", own / "externals", error);
  return error ? fail("its files cannot be copied: {}", error.message()) : Result<>();
}

}  // namespace

Result<Command> install(const JobFacts& facts) {
  const JobPaths& paths = facts.paths();
  const WorkerSpec& spec = facts.spec();
  TRY(copy_release(paths));
  TRY(facts.restore_files());
  TRY(facts.write_settings());
  Environment variables = facts.host_environment();
  // It takes this one out of its environment.
  TRY_ASSIGN(
      variables[jit_config_variable],
      with_work_folder(spec.job.action_variables[jit_config_variable].string(), paths.work()));
  TRY_ASSIGN(variables["ACTIONS_RUNNER_HOOK_JOB_STARTED"],
             Hook(paths, Hook::When::started).write(spec.started_hook));
  TRY_ASSIGN(variables["ACTIONS_RUNNER_HOOK_JOB_COMPLETED"],
             Hook(paths, Hook::When::completed).write(spec.completed_hook));
  variables["ACTIONS_RUNNER_PRINT_LOG_TO_STDOUT"] = "1";
  variables["RUNNER_TOOL_CACHE"] = facts.contexts()["runner"]["tool_cache"].string();
  return Command{
      {paths.official_runner() / "bin/Runner.Listener", "run"}, variables, paths.official_runner()};
}

Hook::Hook(const JobPaths& paths, When when)
    : stem_(paths.official_runner() / (when == When::started ? "job-started" : "job-completed")) {}

std::optional<Environment> Hook::take_call() {
  if (has_called_ || !path_exists(file(".call"))) return std::nullopt;
  has_called_ = true;
  Environment variables;
  for (const auto& entry : split(read_regular_file(file(".call"), 16 * mib).value_or(""), '\0')) {
    const auto sign = entry.find('=');
    if (sign != std::string::npos) variables.emplace(entry.substr(0, sign), entry.substr(sign + 1));
  }
  return variables;
}

Result<> Hook::answer(const std::vector<std::string>& lines) const {
  const std::string text = lines.empty() ? "" : join(lines, "\n") + "\n";
  return replace_unsynced(file(".answer"), file(".draft"), text);
}

Result<> Hook::refuse(const std::string& reason) const {
  TRY(write_file(file(".refused"), ""));
  return answer({"::error::" + replace_all(reason, "\n", " ")});
}

Result<fs::path> Hook::write(const std::string& operators) const {
  const std::string last =
      operators.empty()
          ? ""
          : fmt::format("exec {} {}", operators.ends_with(".ps1") ? "pwsh" : "bash -e",
                        shell_word(operators));
  TRY(write_file(file(".sh"), fmt::format(hook_text, last)));
  return file(".sh");
}

Value github_context_of(const Environment& variables, const std::string& job_name) {
  constexpr std::string_view prefix = "GITHUB_";
  Object github;
  for (const auto& [name, value] : variables) {
    if (name.starts_with(prefix)) github.set(to_lower(name.substr(prefix.size())), value);
  }
  github.merge(
      {{"runner_debug", variables.contains("RUNNER_DEBUG") && variables.at("RUNNER_DEBUG") == "1"},
       {"job_name", job_name}});
  // GitHub sends no larger event.
  const auto event = read_regular_file(github["event_path"].string(), 25 * mib);
  github.set("event", parse_json(without_bom(event.value_or(""))).value_or(Value()));
  return github;
}

}  // namespace gpu_runner::official
