// How a registration with GitHub is doing, for the log and `status`, and when to try again.
#pragma once

#include <map>
#include <string>

#include "protocol/github/call.hpp"
#include "protocol/http/backoff.hpp"

namespace gpu_runner {

// From best to worst.
enum class ConnectionState { online, connecting, offline, refused };

[[nodiscard]] std::string_view to_string(ConnectionState state);

// The worst of its parts, which are runners and scale sets.
class ConnectionStatus {
 public:
  struct Report {
    ConnectionState state = ConnectionState::connecting;
    std::string detail;
  };

  explicit ConnectionStatus(std::string url) : url_(std::move(url)) {}

  // Logs a change, and every refusal.
  void report(const std::string& part, ConnectionState state, const std::string& detail = "");
  void forget(const std::string& part) { parts_.erase(part); }
  [[nodiscard]] Report overall() const;

 private:
  std::string url_;
  std::map<std::string, Report> parts_;
};

struct Reaction {
  ConnectionState state = ConnectionState::online;
  Milliseconds pause{0};
};

// One part's run of failures. A short one is normal, and leaves the part online.
class FailureStreak {
 public:
  explicit FailureStreak(Milliseconds pause_when_refused)
      : pause_when_refused_(pause_when_refused) {}

  [[nodiscard]] Reaction note(const GitHubError& error);
  void clear();

 private:
  Milliseconds pause_when_refused_;
  Backoff backoff_{Milliseconds(250), std::chrono::minutes(1)};
  int count_ = 0;
};

// What the operator is told about a failure of a runner or a scale set.
[[nodiscard]] std::string describe_trouble(const GitHubError& error);

}  // namespace gpu_runner
