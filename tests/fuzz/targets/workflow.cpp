// The parts are a workflow or an action.yml, and the file that any call in it names.
#include "protocol/workflow/workflow.hpp"

#include <tuple>

#include "protocol/workflow/action_manifest.hpp"
#include "protocol/workflow/calls.hpp"
#include "protocol/workflow/inputs.hpp"
#include "protocol/workflow/matrix.hpp"
#include "tests/fuzz/harness/jobs.hpp"
#include "tests/fuzz/harness/target.hpp"

namespace gpu_runner::fuzz {
namespace {

void check_errors(const WorkflowErrors& errors) {
  require(!errors.empty(), "a refusal has a reason");
  for (const WorkflowError& error : errors) {
    require(!error.message.empty() && !error.file.empty(), "an error has a message and a file");
    require(error.line >= 0 && error.column >= 0, "a position is not negative");
  }
  std::ignore = render_errors(errors);
}

void check_strategy(const JobDefinition& job) {
  const auto strategy = evaluate(job.strategy, sample_scope()).and_then(expand_strategy);
  if (!strategy) return;
  require(!strategy->legs.empty() && strategy->legs.size() <= max_matrix_legs, "1 to 256 legs");
  require(strategy->max_parallel > 0, "some leg may start");
}

void check_call(const WorkflowCall& call) {
  const auto given = evaluate(call.with, sample_scope());
  if (!call.workflow || !given) return;
  std::ignore = call_inputs(*call.workflow, given->object(), sample_scope());
  std::ignore = call_secrets(*call.workflow, call, given->object(), given->object());
}

void check_workflow(const Workflow& workflow) {
  std::ignore = dispatch_inputs(workflow, Object{{"flag", "true"}});
  for (const JobDefinition& job : workflow.jobs) {
    require(workflow.find_job(job.key) == &job, "a key names one job");
    for (const std::string& need : job.needs) {
      require(workflow.find_job(need) != nullptr && need != job.key, "a job needs other jobs");
    }
    std::ignore = evaluate_expression(job.condition, sample_scope());
    check_strategy(job);
    std::ignore = evaluate(job.runs_on, sample_scope()).and_then(runs_on_labels);
    if (job.call) check_call(*job.call);
    check_job({.env = {workflow.env, job.env},
               .container = job.container,
               .services = job.services,
               .outputs = job.outputs,
               .steps = job.steps});
  }
}

void run(std::string_view input) {
  const auto parts = parts_of(input, 2);
  if (const auto action = read_action_manifest("action.yml", parts[0])) {
    evaluate_steps(action->steps, sample_scope());
  }
  const Dialect dialect = input.starts_with("#gitea") ? Dialect::gitea_file : Dialect::github;
  auto workflow = read_workflow("ci.yml", parts[0], dialect);
  if (!workflow) return check_errors(workflow.error());
  const auto load = [&](const ActionReference& /*file*/) -> Result<std::optional<std::string>> {
    return std::string(parts[1]);
  };
  const WorkflowErrors errors = load_called_workflows(*workflow, load, dialect);
  if (!errors.empty()) return check_errors(errors);
  check_workflow(*workflow);
}

const Target target("workflow", run);

}  // namespace
}  // namespace gpu_runner::fuzz
