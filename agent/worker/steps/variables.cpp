#include "agent/worker/steps/variables.hpp"

#include <array>

#include "agent/worker/ccache/ccache.hpp"
#include "support/text.hpp"

namespace gpu_runner {
namespace {

// The token is not among them.
// clang-format off
constexpr auto exported_github_keys = std::to_array<std::string_view>({
    "action", "action_path", "action_ref", "action_repository", "actor", "actor_id", "api_url",
    "artifacts", "artifacts_list", "base_ref", "env", "event_name", "event_path", "graphql_url",
    "head_ref", "job", "output", "path", "ref", "ref_name", "ref_protected", "ref_type",
    "repository", "repository_id", "repository_owner", "repository_owner_id", "retention_days",
    "run_attempt", "run_id", "run_number", "server_url", "sha", "state", "step_summary",
    "triggering_actor", "workflow", "workflow_ref", "workflow_sha", "workspace"});
// clang-format on

void add_all(Environment& environment, const Object& variables) {
  for (const auto& [name, value] : variables) {
    if (value.is_null()) {
      environment.erase(name);
    } else if (!name.empty()) {
      environment[name] = to_text(value);
    }
  }
}

}  // namespace

Environment step_environment(const JobFacts& facts, Environment environment, const Object& contexts,
                             const Object& variables) {
  add_all(environment, contexts["env"].object());
  add_all(environment, variables);
  add_all(environment, facts.spec().job.step_variables);
  for (const auto key : exported_github_keys) {
    const Value& value = contexts["github"][key];
    if (value.is_string() || value.is_boolean()) {
      environment["GITHUB_" + to_upper(key)] = to_text(value);
    }
  }
  for (const auto& [key, value] : contexts["runner"].object()) {
    environment["RUNNER_" + to_upper(key)] = value.string();
  }
  environment["GITHUB_ACTIONS"] = "true";
  environment.emplace("CI", "true");
  ccache::yield_to_other_launchers(environment, facts.paths());
  return environment;
}

std::string input_variable(std::string_view name) {
  return "INPUT_" + to_upper(replace_all(name, " ", "_"));
}

}  // namespace gpu_runner
