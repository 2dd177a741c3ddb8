// The parts are a task from Gitea and its workflow, which travels inside it as base64.
#include <algorithm>

#include "protocol/gitea/task.hpp"
#include "protocol/value/json.hpp"
#include "protocol/workflow/inputs.hpp"
#include "protocol/workflow/workflow.hpp"
#include "support/crypto.hpp"
#include "tests/fuzz/harness/jobs.hpp"
#include "tests/fuzz/harness/target.hpp"

namespace gpu_runner::fuzz {
namespace {

void check_base(const Job& job) {
  require(job.origin.repository_url.starts_with("https://forge.test/"), "it is of this forge");
  const std::string& token = job.action_variables["ACTIONS_RUNTIME_TOKEN"].string();
  require(token.empty() || std::ranges::count(job.masks, token) > 0, "the token will be masked");
}

void run(std::string_view input) {
  const auto parts = parts_of(input, 2);
  Object sent = parse_json(parts[0]).value_or(Value()).object();
  if (!parts[1].empty()) sent.set("workflowPayload", to_base64(parts[1]));
  const auto task = read_gitea_task(sent, "https://forge.test");
  if (!task) return;
  if (!parts[1].empty()) require_equal(task->workflow, parts[1], "the workflow arrives unchanged");
  check_base(task->base);
  const auto workflow = read_workflow("task", task->workflow, Dialect::gitea_task);
  if (!workflow) return;
  require(!workflow->jobs.empty(), "a workflow has a job");
  const JobDefinition& definition = workflow->jobs.front();
  Job job = task->base;
  job.contexts.set("inputs", accepted_dispatch_inputs(*workflow, task->inputs));
  add_github_aliases(job.contexts);
  job.env = {workflow->env, definition.env};
  job.container = definition.container;
  job.steps = definition.steps;
  check_job(job);
}

const Target target("gitea_task", run);

}  // namespace
}  // namespace gpu_runner::fuzz
