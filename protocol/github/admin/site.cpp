#include "protocol/github/admin/site.hpp"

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

}  // namespace gpu_runner
