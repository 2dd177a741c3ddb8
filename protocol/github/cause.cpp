#include "protocol/github/cause.hpp"

#include "support/text.hpp"

namespace gpu_runner {
namespace {

using Kind = GitHubError::Kind;

// A bare status may be a proxy's, so the broker's word counts only under its signature.
std::optional<Cause> broker_cause(const Value& body) {
  if (body["source"].string() != "actions-broker-listener") return std::nullopt;
  const std::string& kind = body["errorKind"].string();
  if (kind == "RunnerVersionTooOld") return Cause::version_refused;
  if (kind == "RunnerSessionInvalid") return Cause::session_expired;
  if (kind == "RunnerNotFound" || kind == "HostedRunnerDeprovisioned") return Cause::runner_gone;
  return std::nullopt;
}

std::optional<Cause> tenant_cause(const Value& body) {
  constexpr std::pair<std::string_view, Cause> endings[] = {
      {"SessionConflictException", Cause::session_conflict},
      {"SessionExpiredException", Cause::session_expired},
      {"SessionNotFoundException", Cause::session_expired},
      {"AgentNotFoundException", Cause::runner_gone},
      {"JobStillRunningException", Cause::job_running},
      {"ExistsException", Cause::name_taken},
  };
  const std::string type = body["typeKey"].string() + " " + body["typeName"].string();
  for (const auto& [ending, cause] : endings) {
    if (contains(type, ending)) return cause;
  }
  if (contains(type, "AccessDeniedException") && body["errorCode"].integer() == 1) {
    return Cause::version_refused;
  }
  return std::nullopt;
}

std::optional<Cause> oauth_cause(const Value& body) {
  if (contains(body["error_description"].string(), "Current server time is")) {
    return Cause::clock_skew;
  }
  const std::string& error = body["error"].string();
  if (error == "invalid_client" || error == "invalid_grant") return Cause::runner_gone;
  return std::nullopt;
}

}  // namespace

Cause cause_of(const GitHubError& error) {
  for (const auto reader : {broker_cause, tenant_cause, oauth_cause}) {
    if (const auto cause = reader(error.body)) return *cause;
  }
  switch (error.kind) {
    case Kind::unavailable:
      return Cause::passing;
    case Kind::unauthorized:
    case Kind::forbidden:
      return Cause::credentials;
    case Kind::conflict:
      return Cause::session_conflict;
    case Kind::not_found:
      return Cause::not_found;
    default:
      return Cause::other;
  }
}

std::string explain(const GitHubError& error) {
  switch (cause_of(error)) {
    case Cause::version_refused:
      return fmt::format(
          "GitHub refuses the runner version that this node reports ({}); update gpu-runner, or "
          "set github.protocol_version to the official runner's newest release and restart",
          error.message);
    case Cause::clock_skew:
      return fmt::format("this node's clock differs from GitHub's ({}); set it right, as with NTP",
                         error.message);
    case Cause::runner_gone:
      return fmt::format("GitHub no longer knows this runner ({}); register again, with --replace",
                         error.message);
    default:
      return error.message;
  }
}

GitHubResult<std::string> required_text(const Value& answer, std::string_view key) {
  if (answer[key].string().empty()) return unusable("the server's answer lacks '{}'", key);
  return answer[key].string();
}

GitHubResult<> deleted(const GitHubResult<GitHubReply>& reply) {
  if (reply) return {};
  const Cause cause = cause_of(reply.error());
  if (cause == Cause::not_found || cause == Cause::runner_gone || cause == Cause::session_expired) {
    return {};
  }
  return tl::unexpected(reply.error());
}

}  // namespace gpu_runner
