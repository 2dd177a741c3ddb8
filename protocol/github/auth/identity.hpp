// What GitHub knows one runner by, in the form of the official runner's three files.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "protocol/github/auth/rsa_key.hpp"

namespace gpu_runner {

inline constexpr const char* settings_file = ".runner";
inline constexpr const char* credentials_file = ".credentials";
inline constexpr const char* key_file = ".credentials_rsaparams";

struct Identity {
  // The three documents by file name: the form in which it is stored. It holds the private key.
  Object files;
  RsaKey key;

  std::int64_t id = 0;
  std::string name;
  // The runner group.
  std::int64_t pool_id = 0;
  std::string github_url;
  std::string tenant_url;
  // Empty for a runner that listens to its pool on the tenant.
  std::string broker_url;
  bool ephemeral = false;

  std::string client_id;
  std::string authorization_url;
  // Where the assertion is sent; as a rule the same.
  std::string token_url;
  // Tried first for the broker and the run service, where the server asks for that.
  std::string migrated_authorization_url;
  SignatureScheme signature = SignatureScheme::rs256;
};

// An error names the file and the key, and quotes nothing.
[[nodiscard]] Result<Identity> read_identity(const Object& files);

// The argument of --jitconfig.
[[nodiscard]] Result<Identity> read_jit_config(std::string_view encoded);

// JSON that may start with a byte order mark.
[[nodiscard]] Result<Value> parse_document(std::string_view text);

// True, bare or in quotes.
[[nodiscard]] bool is_true(const Value& value);

}  // namespace gpu_runner
