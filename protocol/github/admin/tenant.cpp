#include "protocol/github/admin/tenant.hpp"

#include "protocol/github/auth/identity.hpp"
#include "protocol/github/auth/jwt.hpp"
#include "protocol/github/cause.hpp"
#include "protocol/http/url.hpp"

namespace gpu_runner {
namespace {

using namespace std::chrono_literals;

// GitHub answers 404 where it would not admit that something exists.
GitHubResult<GitHubReply> with_advice(GitHubResult<GitHubReply> reply, std::string_view advice) {
  if (reply) return reply;
  const Cause cause = cause_of(reply.error());
  if (cause == Cause::credentials || cause == Cause::not_found) {
    reply.error().kind = GitHubError::Kind::forbidden;
    reply.error().message += fmt::format("; {}", advice);
  }
  return reply;
}

Task<GitHubResult<GitHubReply>> ask_as_app(GitHubCaller caller, Site site, OwnerCredential app,
                                           std::chrono::seconds clock_offset, Retry retry) {
  const std::int64_t start = unix_time(clock_offset - 60s);
  const Object claims{{"iss", app.app_id}, {"iat", start}, {"exp", start + 540}};
  const auto jwt = RsaKey::from_pem(app.app_key_pem).and_then([&](const RsaKey& key) {
    return make_jwt(key, SignatureScheme::rs256, claims);
  });
  if (!jwt) co_return unusable("the App's key: {}", jwt.error().message);
  const std::string url = fmt::format("{}/app/installations/{}/access_tokens", site.api,
                                      escape_url_component(app.app_installation));
  co_return co_await caller.call(github_request("POST", url, *jwt, Value()), retry);
}

Task<GitHubResult<std::string>> runner_token(GitHubCaller caller, Site site,
                                             OwnerCredential credential, Purpose purpose,
                                             Retry retry) {
  if (!credential.token.empty() && kind_of_token(credential.token) == TokenKind::runner) {
    co_return credential.token;
  }
  CO_TRY_ASSIGN(const std::string token, co_await rest_token(caller, site, credential, retry));
  const std::string url = site.actions_url(
      purpose == Purpose::registration ? "runners/registration-token" : "runners/remove-token");
  auto answer = co_await caller.call(github_request("POST", url, token, Value()), retry);
  const std::string advice =
      fmt::format("check the URL, and that the {} has not expired or been revoked and has {}",
                  credential.token.empty() ? "App" : "token", site.needed_rights());
  CO_TRY_ASSIGN(const GitHubReply reply, with_advice(std::move(answer), advice));
  co_return required_text(reply.body, "token");
}

}  // namespace

bool OwnerCredential::lasts() const {
  return token.empty() || kind_of_token(token) == TokenKind::personal;
}

Task<GitHubResult<std::string>> rest_token(GitHubCaller caller, Site site,
                                           OwnerCredential credential, Retry retry) {
  if (!credential.token.empty()) co_return credential.token;
  auto answer = co_await ask_as_app(caller, site, credential, 0s, retry);
  if (!answer && answer.error().kind == GitHubError::Kind::unauthorized &&
      std::chrono::abs(answer.error().clock_offset) > 30s) {
    answer = co_await ask_as_app(caller, site, credential, answer.error().clock_offset, retry);
  }
  CO_TRY_ASSIGN(const GitHubReply reply,
                with_advice(std::move(answer), "check the App's id, installation id and key"));
  co_return required_text(reply.body, "token");
}

Task<GitHubResult<Tenant>> look_up_tenant(GitHubCaller caller, Site site,
                                          OwnerCredential credential, Purpose purpose,
                                          Retry retry) {
  Tenant tenant;
  CO_TRY_ASSIGN(tenant.runner_token,
                co_await runner_token(caller, site, credential, purpose, retry));
  const bool registers = purpose == Purpose::registration;
  const Value body = Object{{"url", site.url}, {"runner_event", registers ? "register" : "remove"}};
  auto answer =
      co_await caller.call(remote_auth_request("POST", site.api + "/actions/runner-registration",
                                               tenant.runner_token, body),
                           retry);
  if (tenant.runner_token == credential.token) {
    answer = with_advice(std::move(answer),
                         fmt::format("a {} token lasts an hour and fits one URL: copy a new one "
                                     "from Settings > Actions > Runners of {}",
                                     registers ? "registration" : "removal", site.url));
  } else if (!answer && cause_of(answer.error()) == Cause::credentials) {
    // A token that was made a moment ago may not have reached every server.
    answer.error().kind = GitHubError::Kind::unavailable;
  }
  CO_TRY_ASSIGN(const GitHubReply reply, std::move(answer));
  CO_TRY_ASSIGN(tenant.url, required_text(reply.body, "url"));
  CO_TRY_ASSIGN(tenant.admin_token, required_text(reply.body, "token"));
  tenant.runner_admin_flow = is_true(reply.body["use_v2_flow"]);
  co_return tenant;
}

HttpRequest remote_auth_request(std::string method, std::string url, std::string_view runner_token,
                                const Value& body) {
  HttpRequest request = github_request(std::move(method), std::move(url), "", body);
  request.headers.emplace_back("Authorization", fmt::format("RemoteAuth {}", runner_token));
  return request;
}

}  // namespace gpu_runner
