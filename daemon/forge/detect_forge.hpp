// Finds out what kind of forge a URL belongs to, without sending it a secret.
#pragma once

#include <string>

#include "protocol/http/client.hpp"
#include "protocol/http/url.hpp"

namespace gpu_runner {

struct DetectedForge {
  // As in Registration.
  std::string forge;
  // For Gitea the server's root, also when a repository's URL was given.
  std::string url;
};

// Checks what an operator typed. The result has no last slash, unless that is its whole target.
[[nodiscard]] Result<Url> parse_forge_url(std::string_view text);
[[nodiscard]] std::string forge_url_text(const Url& url);

// `forge` is what the operator says that it is, or empty.
Task<Result<DetectedForge>> detect_forge(HttpClient http, Url url, std::string forge);

}  // namespace gpu_runner
