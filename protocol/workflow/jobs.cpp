// Reads `jobs:`.
#include <algorithm>

#include "protocol/workflow/parts.hpp"
#include "protocol/workflow/permissions.hpp"
#include "support/text.hpp"

namespace gpu_runner {
namespace {

Result<ActionReference> parse_workflow_reference(std::string_view uses) {
  auto reference = parse_action_reference(uses);
  if (reference && reference->kind != ActionReference::Kind::docker && !reference->path.empty() &&
      std::ranges::count(split(reference->path, '/'), "..") == 0) {
    return reference;
  }
  return bad_input(
      "Invalid workflow reference '{}'; expected a file in a repository, as ./{{path}} or "
      "{{org}}/{{repo}}/{{path}}@ref",
      uses);
}

WorkflowCall read_call(const Template& job, Findings& findings) {
  const Template& uses = job["uses"];
  WorkflowCall call{.position = uses.position, .with = job["with"]};
  call.inherit_secrets = job["secrets"].value.string() == "inherit";
  if (!call.inherit_secrets) call.secrets = job["secrets"];
  const auto reference = parse_workflow_reference(uses.value.string());
  if (reference) {
    call.uses = *reference;
  } else {
    findings.add(uses.position, reference.error().message);
  }
  return call;
}

// Gitea may leave an empty matrix where it could not expand one.
void drop_empty_matrix(Template& strategy) {
  std::erase_if(strategy.entries, [](const TemplateEntry& entry) {
    return entry.value.kind == Template::Kind::mapping && entry.value.entries.empty();
  });
}

JobDefinition read_job(const TemplateEntry& entry, Dialect dialect, Findings& findings) {
  const Template& source = entry.value;
  const Template& environment = source["environment"];
  JobDefinition job{
      .key = entry.key.value.string(),
      .position = entry.key.position,
      .name = source["name"].value.string().empty() ? Template() : source["name"],
      .strategy = source["strategy"],
      .runs_on = source["runs-on"],
      .continue_on_error = source["continue-on-error"],
      .timeout_minutes = source["timeout-minutes"],
      .env = source["env"],
      .defaults = source["defaults"],
      .container = source["container"],
      .services = source["services"],
      .outputs = source["outputs"],
      .environment_name =
          environment.kind == Template::Kind::mapping ? environment["name"] : environment,
      .environment_url = environment["url"],
      .steps = read_steps(source["steps"], dialect, findings),
  };
  if (source["if"].present()) job.condition = source["if"].value.string();
  if (source["uses"].present()) job.call = read_call(source, findings);
  if (dialect == Dialect::github) {
    job.permissions = read_permissions(source["permissions"]);
    check_identifier(entry.key, findings);
    check_job_settings(source, findings);
  } else {
    drop_empty_matrix(job.strategy);
  }
  check_strategy(job.strategy, findings);
  return job;
}

}  // namespace

std::vector<JobDefinition> read_jobs(const Template& jobs, Dialect dialect, Findings& findings) {
  std::vector<JobDefinition> definitions;
  definitions.reserve(jobs.entries.size());
  for (const auto& entry : jobs.entries) {
    definitions.push_back(read_job(entry, dialect, findings));
  }
  // A task's needs have ended on the server, and are not in its file.
  if (dialect != Dialect::gitea_task) link_needs(jobs, definitions, findings);
  return definitions;
}

}  // namespace gpu_runner
