// The repository, organisation or enterprise that a URL names, and the tokens that open it.
#pragma once

#include <string>
#include <string_view>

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

}  // namespace gpu_runner
