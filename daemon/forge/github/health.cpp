#include "daemon/forge/github/health.hpp"

#include <algorithm>

#include "daemon/loop/log.hpp"

namespace gpu_runner {
namespace {

constexpr int failures_to_overlook = 2;

}  // namespace

std::string_view to_string(ConnectionState state) {
  constexpr std::string_view names[] = {"online", "connecting", "offline", "refused"};
  return names[static_cast<std::size_t>(state)];
}

void ConnectionStatus::report(const std::string& part, ConnectionState state,
                              const std::string& detail) {
  Report& known = parts_[part];
  const bool changed = known.state != state;
  known = {state, detail.empty() ? "" : fmt::format("{}: {}", part, detail)};
  if (state == ConnectionState::refused) {
    log_error("NO JOBS CAN BE TAKEN from {} by {}", url_, known.detail);
  } else if (changed && state == ConnectionState::offline) {
    log_warning("cannot take jobs from {} by {}", url_, known.detail);
  } else if (changed && state == ConnectionState::online) {
    log_info("connected to {}: {}", url_, part);
  }
}

ConnectionStatus::Report ConnectionStatus::overall() const {
  const auto worst =
      std::ranges::max_element(parts_, {}, [](const auto& part) { return part.second.state; });
  return worst == parts_.end() ? Report() : worst->second;
}

Reaction FailureStreak::note(const GitHubError& error) {
  const bool lasting = ++count_ > failures_to_overlook;
  const Milliseconds pause = std::max(backoff_.next(), error.retry_after);
  const Reaction refusal{ConnectionState::refused, pause_when_refused_};
  switch (cause_of(error)) {
    case Cause::version_refused:
    case Cause::runner_gone:
      return refusal;
    case Cause::credentials:
      return lasting ? refusal : Reaction{ConnectionState::online, pause};
    case Cause::session_conflict:
    case Cause::clock_skew:
      return {ConnectionState::offline, pause};
    default:
      return {lasting ? ConnectionState::offline : ConnectionState::online, pause};
  }
}

void FailureStreak::clear() {
  count_ = 0;
  backoff_.reset();
}

std::string describe_trouble(const GitHubError& error) {
  switch (cause_of(error)) {
    case Cause::session_conflict:
      return fmt::format(
          "another session is open under this name ({}); stop the other runner or node, or wait a "
          "few minutes if it has just died",
          error.message);
    case Cause::credentials:
      return fmt::format("{}; to store a new credential, register again with --replace",
                         error.message);
    default:
      return explain(error);
  }
}

}  // namespace gpu_runner
