#include "daemon/forge/github/health.hpp"

#include <algorithm>

#include "daemon/loop/log.hpp"

namespace gpu_runner {
namespace {

constexpr int failures_to_overlook = 2;

}  // namespace

std::string_view to_string(Condition condition) {
  constexpr std::string_view names[] = {"online", "connecting", "offline", "refused"};
  return names[static_cast<std::size_t>(condition)];
}

void Health::report(const std::string& part, Condition condition, const std::string& detail) {
  Report& known = parts_[part];
  const bool changed = known.condition != condition;
  known = {condition, detail.empty() ? "" : fmt::format("{}: {}", part, detail)};
  if (condition == Condition::refused) {
    log_error("NO JOBS CAN BE TAKEN from {} by {}", url_, known.detail);
  } else if (changed && condition == Condition::offline) {
    log_warning("cannot take jobs from {} by {}", url_, known.detail);
  } else if (changed && condition == Condition::online) {
    log_info("connected to {}: {}", url_, part);
  }
}

Health::Report Health::overall() const {
  const auto worst =
      std::ranges::max_element(parts_, {}, [](const auto& part) { return part.second.condition; });
  return worst == parts_.end() ? Report() : worst->second;
}

Reaction Setbacks::note(const GitHubError& error) {
  const bool lasting = ++count_ > failures_to_overlook;
  const Milliseconds pause = std::max(backoff_.next(), error.retry_after);
  const Reaction refusal{Condition::refused, pause_when_refused_};
  switch (cause_of(error)) {
    case Cause::version_refused:
    case Cause::runner_gone:
      return refusal;
    case Cause::credentials:
      return lasting ? refusal : Reaction{Condition::online, pause};
    case Cause::session_conflict:
    case Cause::clock_skew:
      return {Condition::offline, pause};
    default:
      return {lasting ? Condition::offline : Condition::online, pause};
  }
}

void Setbacks::clear() {
  count_ = 0;
  backoff_.reset();
}

std::string describe_setback(const GitHubError& error) {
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
