// The private key of a runner or a GitHub App, and the little cryptography that goes with it.
#pragma once

#include <memory>
#include <string>
#include <string_view>

#include "protocol/value/value.hpp"
#include "support/error.hpp"

struct evp_pkey_st;

namespace gpu_runner {

enum class SignatureScheme { rs256, ps256 };
enum class KeyWrap { oaep_sha1, oaep_sha256 };

// Cheap to copy.
class RsaKey {
 public:
  // 2048 bits. It takes up to a second, so not on the event loop.
  [[nodiscard]] static Result<RsaKey> generate();
  [[nodiscard]] static Result<RsaKey> from_pem(std::string_view pem);
  // The form of the official runner's .credentials_rsaparams: modulus, exponent, d and so on.
  [[nodiscard]] static Result<RsaKey> from_parameters(const Value& parameters);
  [[nodiscard]] Object parameters() const;

  [[nodiscard]] Result<std::string> sign(SignatureScheme scheme, std::string_view data) const;
  [[nodiscard]] Result<std::string> unwrap(KeyWrap scheme, std::string_view wrapped) const;

 private:
  explicit RsaKey(evp_pkey_st* key);

  std::shared_ptr<evp_pkey_st> key_;
};

// AES-CBC with PKCS#7 padding; the key's length chooses the strength.
[[nodiscard]] Result<std::string> decrypt_aes(std::string_view key, std::string_view iv,
                                              std::string_view data);

}  // namespace gpu_runner
