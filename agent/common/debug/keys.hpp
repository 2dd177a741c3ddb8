// OpenSSH's public keys, as .pub files and the forges give them.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "support/files.hpp"

namespace gpu_runner::debug {

struct Key {
  // The type and the base64, with nothing that sshd would take for an option.
  std::string line;
  // Whose it is, for the log.
  std::string owner;

  // As ssh shows it: "SHA256:...".
  [[nodiscard]] std::string fingerprint() const;
};

// "TYPE BASE64 [COMMENT]". The comment becomes the owner.
[[nodiscard]] std::optional<Key> parse_key(std::string_view line);

struct FoundKeys {
  std::vector<Key> keys;
  // Sentences for the log. They quote nothing, as the file may be a private key.
  std::vector<std::string> problems;
};

void add_key_file(FoundKeys& found, const fs::path& file);

}  // namespace gpu_runner::debug
