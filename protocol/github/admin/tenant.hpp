// From a URL and an operator's credential to the tenant service, which keeps runners and scale
// sets.
#pragma once

#include <string>
#include <string_view>

#include "protocol/github/call.hpp"
#include "support/error.hpp"

namespace gpu_runner {

struct Site {
  std::string url;
  // Without a last slash.
  std::string api;
  // "repos/OWNER/NAME", "orgs/NAME" or "enterprises/NAME".
  std::string scope;

  // The URL of `path` below the scope's "actions/".
  [[nodiscard]] std::string actions_url(std::string_view path) const;
  // What a personal access token or an App must be allowed here.
  [[nodiscard]] std::string_view needed_rights() const;
};

[[nodiscard]] Result<Site> parse_site(std::string_view url);

// github.com or ghe.com. The host is in lower case.
[[nodiscard]] bool is_hosted_by_github(std::string_view host);

enum class TokenKind {
  runner,    // a registration or removal token
  personal,  // lasts, so that the daemon can keep it
  passing,   // an App's token: it has the same rights, but only for hours
};

[[nodiscard]] TokenKind kind_of_token(std::string_view token);

// A token of any kind, or else the three facts of a GitHub App.
struct OwnerCredential {
  std::string token;
  // The App's client id, or its number.
  std::string app_id;
  std::string app_installation;
  std::string app_key_pem;

  // Whether it still works tomorrow, as scale sets need.
  [[nodiscard]] bool lasts() const;
};

enum class Purpose { registration, removal };

struct Tenant {
  std::string url;
  std::string admin_token;
  // The registration or removal token that led here.
  std::string runner_token;
  // Whether runners are registered through the REST API instead.
  bool runner_admin_flow = false;
};

// A token for the REST API: the credential's own, or a new one for the App's installation.
Task<GitHubResult<std::string>> rest_token(GitHubCaller caller, Site site,
                                           OwnerCredential credential, Retry retry);

// An error about the credential says what is needed.
Task<GitHubResult<Tenant>> look_up_tenant(GitHubCaller caller, Site site,
                                          OwnerCredential credential, Purpose purpose, Retry retry);

// A call that is authorized by a registration or removal token.
[[nodiscard]] HttpRequest remote_auth_request(std::string method, std::string url,
                                              std::string_view runner_token,
                                              const Value& body = {});

}  // namespace gpu_runner
