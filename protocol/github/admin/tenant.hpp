// From what an operator holds to the tenant service, where runners and scale sets are kept.
#pragma once

#include <string>

#include "protocol/github/admin/site.hpp"
#include "protocol/github/call.hpp"

namespace gpu_runner {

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
