#include "protocol/github/auth/jwt.hpp"

#include <algorithm>
#include <ctime>

#include "protocol/value/json.hpp"
#include "support/crypto.hpp"
#include "support/text.hpp"

namespace gpu_runner {
namespace {

using std::chrono::seconds;

std::string to_base64url(std::string_view bytes) {
  std::string text = to_base64(bytes);
  std::erase(text, '=');
  std::ranges::replace(text, '+', '-');
  std::ranges::replace(text, '/', '_');
  return text;
}

std::string from_base64url(std::string text) {
  std::ranges::replace(text, '-', '+');
  std::ranges::replace(text, '_', '/');
  text.append((4 - text.size() % 4) % 4, '=');
  return from_base64(text).value_or("");
}

}  // namespace

Result<std::string> make_jwt(const RsaKey& key, SignatureScheme scheme, const Object& claims) {
  const Object header{{"typ", "JWT"},
                      {"alg", scheme == SignatureScheme::ps256 ? "PS256" : "RS256"}};
  const std::string content = to_base64url(to_json(header)) + "." + to_base64url(to_json(claims));
  TRY_ASSIGN(const std::string signature, key.sign(scheme, content));
  return content + "." + to_base64url(signature);
}

std::int64_t unix_time(seconds offset) {
  return std::time(nullptr) + offset.count();
}

std::optional<seconds> time_left(std::string_view jwt) {
  const auto parts = split(jwt, '.');
  if (parts.size() != 3) return std::nullopt;
  const auto end = parse_json(from_base64url(parts[1])).value_or(Value())["exp"].integer();
  if (end <= 0) return std::nullopt;
  return seconds(end - unix_time());
}

void ExpiringToken::set(std::string token, seconds life) {
  const std::chrono::milliseconds span = std::clamp<seconds>(life, seconds(1), seconds(3600));
  token_ = std::move(token);
  stale_at_ = std::chrono::steady_clock::now() + span * 4 / 5;
}

void ExpiringToken::drop(std::string_view refused) {
  if (token_ == refused) token_.clear();
}

bool ExpiringToken::is_fresh() const {
  return !token_.empty() && std::chrono::steady_clock::now() < stale_at_;
}

}  // namespace gpu_runner
