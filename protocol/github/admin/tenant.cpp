#include "protocol/github/admin/tenant.hpp"

#include "protocol/github/auth/identity.hpp"
#include "protocol/github/auth/rsa_key.hpp"
#include "protocol/github/call.hpp"
#include "protocol/http/url.hpp"
#include "support/text.hpp"

namespace gpu_runner {

std::string Site::actions_url(std::string_view path) const {
  return fmt::format("{}/{}/actions/{}", api, scope, path);
}

std::string_view Site::needed_rights() const {
  if (scope.starts_with("repos/")) return "'Administration: write' on the repository";
  if (scope.starts_with("orgs/")) return "'Self-hosted runners: write' on the organisation";
  return "the scope manage_runners:enterprise of a classic token";
}

Result<Site> parse_site(std::string_view url) {
  TRY_ASSIGN(Url parsed, parse_url(url));
  if (parsed.host == "www.github.com") parsed.host = "github.com";
  auto names = split(parsed.target, '/');
  std::erase(names, "");
  if (names.empty() || names.size() > 2) {
    return bad_input(
        "the URL must name a repository, an organisation or an enterprise: {0}/OWNER/REPOSITORY, "
        "{0}/ORGANISATION or {0}/enterprises/NAME",
        parsed.origin());
  }
  if (names.size() == 2 && names[1].ends_with(".git")) names[1].resize(names[1].size() - 4);
  const std::string path = join(names, "/");
  Site site{.url = parsed.origin() + "/" + path, .api = parsed.origin() + "/api/v3"};
  if (is_hosted_by_github(parsed.host)) site.api = "https://api." + parsed.authority();
  if (names.size() == 1) {
    site.scope = "orgs/" + path;
  } else if (equals_ignoring_case(names[0], "enterprises")) {
    site.scope = "enterprises/" + names[1];
  } else {
    site.scope = "repos/" + path;
  }
  return site;
}

bool is_hosted_by_github(std::string_view host) {
  return host == "github.com" || host == "www.github.com" || host.ends_with(".ghe.com");
}

TokenKind kind_of_token(std::string_view token) {
  if (token.starts_with("ghs_") || token.starts_with("ghu_")) return TokenKind::passing;
  if (token.starts_with("ghp_") || token.starts_with("github_pat_") || token.starts_with("gho_")) {
    return TokenKind::personal;
  }
  // Personal tokens from before the prefixes still work on Enterprise Server.
  const bool hexadecimal = token.find_first_not_of("0123456789abcdef") == std::string_view::npos;
  return hexadecimal && token.size() == 40 ? TokenKind::personal : TokenKind::runner;
}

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
