// JSON web tokens: signing ours, and reading when the server's run out.
#pragma once

#include <chrono>
#include <cstdint>
#include <optional>
#include <string>

#include "protocol/github/auth/rsa_key.hpp"

namespace gpu_runner {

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
