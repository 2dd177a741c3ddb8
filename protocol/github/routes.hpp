// The routes of a tenant's "_apis", which differ between servers and so are asked for.
#pragma once

#include <map>
#include <string>
#include <string_view>

#include "protocol/github/call.hpp"

namespace gpu_runner {

// The values of a route's placeholders, by name.
using RouteValues = std::map<std::string, std::string, std::less<>>;

class TenantRoutes {
 public:
  // Calls connectionData below `base`.
  [[nodiscard]] static Task<GitHubResult<TenantRoutes>> discover(GitHubCaller caller,
                                                                 std::string base,
                                                                 std::string token, Retry retry);

  // `connection_data` is that call's answer.
  TenantRoutes(std::string base, const Value& connection_data);

  // The URL of the route with this GUID. Placeholders without a value are left out.
  [[nodiscard]] GitHubResult<std::string> url(std::string_view identifier,
                                              RouteValues values = {}) const;

 private:
  std::string base_;
  Value definitions_;
};

}  // namespace gpu_runner
