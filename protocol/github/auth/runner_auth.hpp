// A runner's own token: got with a signed assertion, renewed, and put on its calls.
#pragma once

#include <chrono>
#include <string>

#include "protocol/github/auth/identity.hpp"
#include "protocol/github/auth/rsa_key.hpp"
#include "protocol/github/call.hpp"

namespace gpu_runner {

// While a server migrates its authorization, the two take tokens from different places.
enum class Audience { tenant, broker };

// It must outlive its calls. Each is tried once: the pauses between tries are the caller's.
class RunnerAuth {
 public:
  RunnerAuth(GitHubCaller caller, Identity identity)
      : caller_(std::move(caller)), identity_(std::move(identity)) {}

  // `refused` is empty, or a token that has just met a 401.
  Task<GitHubResult<std::string>> token(Audience audience, std::string refused);
  // Adds the token. After a 401 it gets a new one and sends the request again.
  Task<GitHubResult<GitHubReply>> call(Audience audience, HttpRequest request);

  void forget_tokens();
  void set_identity(Identity identity);

  [[nodiscard]] const Identity& identity() const { return identity_; }
  [[nodiscard]] const GitHubCaller& caller() const { return caller_; }
  // How far the server's clock is ahead, where that was enough to have an assertion refused.
  [[nodiscard]] std::chrono::seconds clock_offset() const { return clock_offset_; }

 private:
  [[nodiscard]] bool is_migrating(Audience audience) const;
  void suspend_migration();
  Task<GitHubResult<std::string>> renew(ExpiringToken& token, std::string url,
                                        std::string audience);
  Task<GitHubResult<GitHubReply>> assert_identity(std::string url, std::string audience);

  GitHubCaller caller_;
  Identity identity_;
  ExpiringToken token_;
  ExpiringToken migrated_token_;
  std::chrono::steady_clock::time_point migration_resumes_;
  std::chrono::seconds clock_offset_{0};
};

}  // namespace gpu_runner
