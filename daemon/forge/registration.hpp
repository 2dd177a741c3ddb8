// The node's identities at its forges, one file of mode 0600 each, and what kind of forge a URL is.
#pragma once

#include <string>
#include <vector>

#include "protocol/http/client.hpp"
#include "protocol/http/url.hpp"
#include "protocol/value/value.hpp"
#include "support/files.hpp"

namespace gpu_runner {

// `url` and `name` together tell one from another.
struct Registration {
  // "gitea", which includes Forgejo, or "github".
  std::string forge;
  // Without a last slash.
  std::string url;
  std::string name;
  // Added to every pool.
  std::vector<std::string> labels;
  // Trusted beside the system's certificates.
  std::string ca_pem;
  // Whatever this kind of forge knows the runner by.
  Object credentials;
};

constexpr std::string_view needs_to_see_queue =
    "with slurm.enabled, the daemon must see that jobs wait before it takes them. On GitHub that "
    "needs an App or a personal access token, and on Gitea or Forgejo --queue-token";

// Whether it has a credential for that.
[[nodiscard]] Result<> check_sees_queue(const Registration& registration);

// Sorted by URL and name. One that is damaged, or of a newer format, is an error.
[[nodiscard]] Result<std::vector<Registration>> load_registrations(const fs::path& state_folder);

// Makes the folder and waits for its lock, which whoever changes registrations holds.
[[nodiscard]] Result<Fd> lock_registrations(const fs::path& state_folder);

[[nodiscard]] Result<> save_registration(const fs::path& state_folder,
                                         const Registration& registration);
[[nodiscard]] Result<> remove_registration(const fs::path& state_folder,
                                           const Registration& registration);

// Finds out what kind of forge a URL belongs to, without sending it a secret.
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
