// What it takes to be let into a remote repository, in the forms that libgit2 and git want.
#pragma once

#include <functional>
#include <string>
#include <string_view>
#include <utility>

#include "protocol/http/url.hpp"
#include "support/files.hpp"

namespace gpu_runner::git {

struct RemoteAccess {
  std::string url;
  // Empty for none.
  std::string token;
  // Trusted beside the system's certificates.
  std::string ca_pem;
  // Takes lines for a log; may be empty.
  std::function<void(std::string_view)> progress;
};

// Accepts only http and https, without a user, password or query.
[[nodiscard]] Result<Url> parse_repository_url(std::string_view text);

// The base64 text that stands for the token on the wire. It is as secret as the token.
[[nodiscard]] std::string basic_credential(std::string_view token);
[[nodiscard]] std::string authorization_header(std::string_view token);

// The key of an "http." setting of git that applies to this server alone.
[[nodiscard]] std::string server_setting(const Url& server, std::string_view name);

// The key and value that make git fetch "git@HOST:PATH" from this server's web address.
[[nodiscard]] std::pair<std::string, std::string> https_instead_of_ssh(const Url& server);

// A file for git's sslCAInfo. That setting replaces the system's certificates, so they are added.
[[nodiscard]] Result<> write_ca_bundle(const fs::path& path, std::string_view ca_pem);

}  // namespace gpu_runner::git
