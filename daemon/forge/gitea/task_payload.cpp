#include "daemon/forge/gitea/task_payload.hpp"

#include <string>
#include <utility>

#include "config/settings.hpp"
#include "protocol/gitea/task.hpp"
#include "protocol/value/json.hpp"
#include "support/text.hpp"

namespace gpu_runner {
namespace {

Result<Workflow> workflow_of(const GiteaTask& task) {
  const std::string& file = task.base.contexts["github"]["workflow"].string();
  auto workflow = read_workflow(file, task.workflow, Dialect::gitea_task);
  if (!workflow) {
    return fail("the workflow is not valid (positions are in the forge's rewritten copy):\n{}",
                render_errors(workflow.error()));
  }
  if (workflow->jobs.size() != 1) {
    return fail("the forge sent {} jobs in one task", workflow->jobs.size());
  }
  return std::move(*workflow);
}

int count_steps(const JobDefinition& job) {
  if (job.steps.empty()) return 0;
  return static_cast<int>(parse_integer(job.steps.back().key).value_or(-1) + 1);
}

RunRequest request_for(GiteaTask task, const JobDefinition& job, const GiteaConnection& forge) {
  const Value github = task.base.contexts["github"];
  task.base.name = job.name.present() ? display_text(job.name) : job.key;
  task.base.origin.ca_pem = forge.registration.ca_pem;
  if (const std::string& url = forge.actions_url; !url.empty()) {
    task.base.origin.actions_url = url.substr(0, url.find_last_not_of('/') + 1);
  }
  return {.base = std::move(task.base),
          .location = {.repository = github["repository"].string(),
                       .path = github["workflow"].string(),
                       .ref = github["ref"].string(),
                       .commit = github["sha"].string()},
          .dialect = Dialect::gitea_task,
          .inputs = std::move(task.inputs)};
}

}  // namespace

Result<TaskPayload> read_task_payload(const Value& fetched, const GiteaConnection& forge) {
  TRY_ASSIGN(GiteaTask task, read_gitea_task(fetched, forge.registration.url));
  TRY_ASSIGN(Workflow workflow, workflow_of(task));
  const int steps = count_steps(workflow.jobs.front());
  RunRequest request = request_for(std::move(task), workflow.jobs.front(), forge);
  return TaskPayload{std::move(workflow), std::move(request), steps};
}

Task<Result<>> identify_repository(Job& job, const GiteaConnection& forge) {
  Object github = job.contexts["github"].object();
  if (github["repository_id"].integer() > 0) co_return Result<>();
  HttpRequest request{.url = fmt::format("{}/api/v1/repos/{}", forge.registration.url,
                                         github["repository"].string()),
                      .headers = {{"Authorization", "token " + github["token"].string()}}};
  const auto response = co_await forge.http.send(std::move(request));
  if (!response) co_return fail("{}", response.error().message);
  const auto id = parse_json(response->body).value_or(Value())["id"].integer();
  if (!response->ok() || id <= 0) co_return fail("the forge answered {}", response->status);
  github.set("repository_id", std::to_string(id));
  job.contexts.set("github", std::move(github));
  co_return Result<>();
}

}  // namespace gpu_runner
