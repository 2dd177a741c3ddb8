#include "tests/fuzz/harness/jobs.hpp"

#include <tuple>

#include "protocol/job/job_json.hpp"
#include "protocol/value/json.hpp"
#include "support/text.hpp"
#include "tests/fuzz/harness/target.hpp"

namespace gpu_runner::fuzz {
namespace {

Scope make_scope() {
  Scope scope{must(parse_json(R"({
    "github": {"ref": "refs/heads/main", "event": {"commits": [{"id": 1}, {"id": "b"}, null]}},
    "env": {"A": "1", "É": " 0x1F "}, "matrix": {"os": "linux", "n": 2.5, "list": [1, [2], {}]},
    "inputs": {"flag": true, "json": "{\"a\": [1, 2]}"}, "needs": {"a": {"result": "success"}},
    "steps": {}, "job": {}, "runner": {}, "strategy": {}, "vars": {}, "secrets": {}})"))
                  .object()};
  const auto yes = [](const Array& /*arguments*/) -> Result<Value> { return Value(true); };
  for (const char* name : {"success", "failure", "always", "cancelled"}) {
    scope.functions.push_back({name, 0, 0, yes});
  }
  scope.functions.push_back({"hashFiles", 1, 255, yes});
  return scope;
}

}  // namespace

const Scope& sample_scope() {
  static const Scope scope = make_scope();
  return scope;
}

void evaluate_steps(const std::vector<Step>& steps, const Scope& scope) {
  for (const Step& step : steps) {
    std::ignore = evaluate_expression(step.condition, scope);
    std::ignore = display_text(step.name);
    std::ignore = display_text(step.script);
    std::ignore = evaluate_text(step.script, scope);
    std::ignore = evaluate_text_map(step.env, scope);
    std::ignore = evaluate_text_map(step.with, scope);
    std::ignore = evaluate_boolean(step.continue_on_error, scope, false);
    std::ignore = evaluate_number(step.timeout_minutes, scope, 0);
    if (step.kind != Step::Kind::action) continue;
    const std::string uses = to_string(step.uses);
    require_equal(to_string(must(parse_action_reference(uses))), uses, "`uses` reads as written");
  }
}

void check_job(const Job& job) {
  Scope scope = sample_scope();
  scope.contexts.merge(job.contexts);
  evaluate_steps(job.steps, scope);
  for (const Template* part : {&job.container, &job.services, &job.outputs}) {
    std::ignore = evaluate(*part, scope);
  }
  for (const Template& env : job.env) {
    std::ignore = evaluate_text_map(env, scope);
  }
  require(!contains(trust_level(job), "/"), "the trust level is one folder's name");

  const std::string sent = to_json(to_value(job));
  const auto arrived = parse_json(sent, KeyCase::exact);
  // Encoding adds levels to what may have been nested to the limit already.
  if (!arrived && contains(arrived.error().message, "nested deeper")) return;
  require_equal(to_json(to_value(must(from_value<Job>(must(arrived))))), sent,
                "the agent gets the same job");
}

}  // namespace gpu_runner::fuzz
