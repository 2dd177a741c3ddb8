// http and https URLs: parsing, resolving and escaping.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "support/error.hpp"

namespace gpu_runner {

struct Url {
  // "http" or "https".
  std::string scheme;
  // In lower case; an IPv6 address has no brackets.
  std::string host;
  std::uint16_t port = 0;
  // The path and query as they go on the wire. It starts with a slash.
  std::string target = "/";
  // Unescaped. No function below shows them.
  std::string user;
  std::string password;

  [[nodiscard]] bool secure() const { return scheme == "https"; }
  // "host:port".
  [[nodiscard]] std::string endpoint() const;
  // Like endpoint(), but without the scheme's default port: the value of a Host header.
  [[nodiscard]] std::string authority() const;
  // "scheme://authority".
  [[nodiscard]] std::string origin() const;
  [[nodiscard]] std::string text() const { return origin() + target; }
};

// The error never quotes the text, which may hold a password.
[[nodiscard]] Result<Url> parse_url(std::string_view text);

// What `reference`, such as a Location header, means on the page `base`.
[[nodiscard]] Result<Url> resolve_url(const Url& base, std::string_view reference);

// For one path segment or query value.
[[nodiscard]] std::string escape_url_component(std::string_view text);
// The same, but slashes stay.
[[nodiscard]] std::string escape_url_path(std::string_view text);

[[nodiscard]] bool is_ip_address(const std::string& host);

}  // namespace gpu_runner
