// The node's identities at its forges: one file of mode 0600 for each, in STATE/registrations.
#pragma once

#include <string>
#include <vector>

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

// Sorted by URL and name. One that is damaged, or of a newer format, is an error.
[[nodiscard]] Result<std::vector<Registration>> load_registrations(const fs::path& state_folder);

// Makes the folder and waits for its lock, which whoever changes registrations holds.
[[nodiscard]] Result<Fd> lock_registrations(const fs::path& state_folder);

[[nodiscard]] Result<> save_registration(const fs::path& state_folder,
                                         const Registration& registration);
[[nodiscard]] Result<> remove_registration(const fs::path& state_folder,
                                           const Registration& registration);

}  // namespace gpu_runner
