#include "protocol/github/job/job_request.hpp"

namespace gpu_runner {
namespace {

using Kind = GitHubError::Kind;

constexpr std::string_view job_requests_route = "fc825784-c92a-4299-9221-998a02d1b54f";

bool says_job_is_gone(const GitHubError& error) {
  const std::string& type = error.body["typeKey"].string();
  return type == "TaskAgentJobNotFoundException" || type == "TaskAgentJobTokenExpiredException";
}

}  // namespace

JobRequest::JobRequest(GitHubCaller caller, const JobAddress& address, PoolAccess pool)
    : caller_(std::move(caller)),
      id_(address.request_id),
      orchestration_id_(address.orchestration_id),
      pool_(std::move(pool)) {}

Task<GitHubResult<std::optional<Timestamp>>> JobRequest::renew() {
  const Object no_changes;
  CO_TRY_ASSIGN(const GitHubReply reply, co_await update(no_changes));
  co_return parse_service_time(reply.body["lockedUntil"].string());
}

Task<GitHubResult<>> JobRequest::finish(Outcome result) {
  const Object changes{{"finishTime", tick_time(now())}, {"result", task_result(result)}};
  CO_TRY(co_await update(changes));
  co_return GitHubResult<>();
}

Task<GitHubResult<GitHubReply>> JobRequest::update(Object changes) {
  if (!pool_.runner_token) {
    co_return tl::unexpected(
        GitHubError{.kind = Kind::unusable, .message = "the runner's own token is not at hand"});
  }
  changes.set("requestId", id_);
  std::string token;
  CO_TRY_ASSIGN(token, co_await pool_.runner_token(token));
  auto reply = co_await update_with(token, changes);
  if (!reply && reply.error().kind == Kind::unauthorized && !says_job_is_gone(reply.error())) {
    CO_TRY_ASSIGN(token, co_await pool_.runner_token(token));
    reply = co_await update_with(token, changes);
  }
  if (!reply && says_job_is_gone(reply.error())) reply.error().kind = Kind::not_found;
  co_return reply;
}

Task<GitHubResult<GitHubReply>> JobRequest::update_with(const std::string& token,
                                                        const Object& changes) {
  if (url_.empty()) {
    const Retry once{.attempts = 1};
    CO_TRY_ASSIGN(const TenantRoutes routes,
                  co_await TenantRoutes::discover(caller_, pool_.tenant_url, token, once));
    const RouteValues values{{"poolId", std::to_string(pool_.pool_id)},
                             {"requestId", std::to_string(id_)}};
    CO_TRY_ASSIGN(url_, routes.url(job_requests_route, values));
  }
  HttpRequest request =
      github_request("PATCH", url_ + "?lockToken=00000000-0000-0000-0000-000000000000", token,
                     changes, "5.1-preview.1");
  if (!orchestration_id_.empty()) {
    request.headers.emplace_back("X-VSS-OrchestrationId", orchestration_id_);
  }
  co_return co_await call_once(caller_, std::move(request));
}

}  // namespace gpu_runner
