#include "protocol/github/routes.hpp"

#include <algorithm>

#include "protocol/http/url.hpp"
#include "support/text.hpp"

namespace gpu_runner {
namespace {

// Empty for a placeholder without a value.
std::string fill_segment(const std::string& segment, const RouteValues& values) {
  if (!segment.starts_with('{') || !segment.ends_with('}')) return segment;
  std::string_view name = std::string_view(segment).substr(1, segment.size() - 2);
  if (name.starts_with('*')) name.remove_prefix(1);
  const auto found = std::ranges::find_if(
      values, [&](const auto& value) { return equals_ignoring_case(value.first, name); });
  return found == values.end() ? "" : escape_url_component(found->second);
}

}  // namespace

Task<GitHubResult<TenantRoutes>> TenantRoutes::discover(GitHubCaller caller, std::string base,
                                                        std::string token, Retry retry) {
  HttpRequest request = github_request(
      "GET",
      join_url(base, "_apis/connectionData?connectOptions=1&lastChangeId=-1&lastChangeId64=-1"),
      token);
  request.headers.emplace_back("X-TFS-FedAuthRedirect", "Suppress");
  CO_TRY_ASSIGN(const GitHubReply reply,
                co_await caller.call(std::move(request), std::move(retry)));
  co_return TenantRoutes(std::move(base), reply.body);
}

TenantRoutes::TenantRoutes(std::string base, const Value& connection_data)
    : base_(std::move(base)),
      definitions_(connection_data["locationServiceData"]["serviceDefinitions"]) {}

GitHubResult<std::string> TenantRoutes::url(std::string_view identifier, RouteValues values) const {
  for (const Value& definition : definitions_.array()) {
    if (!equals_ignoring_case(definition["identifier"].string(), identifier)) continue;
    values.emplace("area", definition["serviceType"].string());
    values.emplace("resource", definition["displayName"].string());
    std::string url = base_;
    for (const std::string& segment : split(definition["relativePath"].string(), '/')) {
      const std::string filled = fill_segment(segment, values);
      if (!filled.empty()) url = join_url(url, filled);
    }
    return url;
  }
  return tl::unexpected(GitHubError{
      .kind = GitHubError::Kind::unusable,
      .message =
          fmt::format("the server does not offer the route {}; is the URL GitHub's?", identifier)});
}

}  // namespace gpu_runner
