#include "daemon/forge/detect_forge.hpp"

#include "protocol/gitea/client.hpp"
#include "protocol/github/admin/tenant.hpp"
#include "support/text.hpp"

namespace gpu_runner {
namespace {

Result<DetectedForge> on_github(const Url& url) {
  TRY_ASSIGN(const Site site, parse_site(url.text()));
  return DetectedForge{"github", site.url};
}

Task<bool> is_enterprise_server(HttpClient http, Url url) {
  HttpRequest request{.url = url.origin() + "/api/v3/meta"};
  const auto response = co_await http.send(std::move(request));
  co_return response && (!response->header("X-GitHub-Enterprise-Version").empty() ||
                         contains(response->body, "verifiable_password_authentication"));
}

// The runner service gives itself away by refusing a stranger, even where pages need a login.
Task<GiteaResult<std::string>> find_gitea_root(HttpClient http, Url url) {
  std::string root = forge_url_text(url);
  for (;;) {
    const GiteaClient stranger(http, root);
    std::vector<std::string> no_labels;
    const auto reply = co_await stranger.declare(std::move(no_labels));
    if (reply || reply.error().kind == GiteaError::Kind::unregistered) co_return root;
    if (reply.error().kind == GiteaError::Kind::transient || root == url.origin()) {
      co_return tl::unexpected(reply.error());
    }
    root.erase(root.rfind('/'));
  }
}

}  // namespace

Result<Url> parse_forge_url(std::string_view text) {
  auto url = parse_url(trim(text));
  if (!url) return bad_input("--url: {}", url.error().message);
  if (!url->user.empty() || contains(url->target, "?")) {
    return bad_input("--url: give the forge's address without a user, password or query");
  }
  while (url->target.size() > 1 && url->target.ends_with('/')) {
    url->target.pop_back();
  }
  return url;
}

std::string forge_url_text(const Url& url) {
  return url.target == "/" ? url.origin() : url.text();
}

Task<Result<DetectedForge>> detect_forge(HttpClient http, Url url, std::string forge) {
  if (forge == "github" || (forge.empty() && is_hosted_by_github(url.host)))
    co_return on_github(url);
  const auto root = co_await find_gitea_root(http, url);
  if (root) co_return DetectedForge{"gitea", *root};
  if (forge.empty() && root.error().kind != GiteaError::Kind::transient) {
    const bool enterprise = co_await is_enterprise_server(http, url);
    if (enterprise) co_return on_github(url);
  }
  co_return fail("cannot register with {}: {}", forge_url_text(url), root.error().message);
}

}  // namespace gpu_runner
