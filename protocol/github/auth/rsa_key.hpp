// The private key of a runner or a GitHub App, and the JSON web tokens that it signs and earns.
#pragma once

#include <chrono>
#include <cstdint>
#include <memory>
#include <optional>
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

[[nodiscard]] Result<std::string> make_jwt(const RsaKey& key, SignatureScheme scheme,
                                           const Object& claims);

// Seconds since 1970, on a clock that is `offset` ahead of this node's.
[[nodiscard]] std::int64_t unix_time(std::chrono::seconds offset = {});

// How long until its `exp`, by this node's clock. Nothing is verified.
[[nodiscard]] std::optional<std::chrono::seconds> time_left(std::string_view jwt);

// A token that is replaced a while before it runs out.
class ExpiringToken {
 public:
  void set(std::string token, std::chrono::seconds life);
  // Forgets the token if it is this one: another call may have replaced it meanwhile.
  void drop(std::string_view refused);
  [[nodiscard]] bool is_fresh() const;
  [[nodiscard]] const std::string& text() const { return token_; }

 private:
  std::string token_;
  std::chrono::steady_clock::time_point stale_at_;
};

}  // namespace gpu_runner
