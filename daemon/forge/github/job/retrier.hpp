// Repeats calls to GitHub until they succeed, cannot succeed, or have failed for too long.
#pragma once

#include <functional>
#include <optional>
#include <string>

#include "daemon/loop/async.hpp"
#include "protocol/github/call.hpp"
#include "protocol/http/backoff.hpp"

namespace gpu_runner {

// How long a node that is stopping waits for a GitHub that fails.
constexpr Milliseconds patience_when_stopping = std::chrono::seconds(5);
// How long a job waits for a GitHub that is away. Its token lasts no longer.
constexpr Milliseconds longest_outage = std::chrono::hours(24);

// For one sequence of calls. Only a success resets its clock, so once its patience is spent each
// further call gets one try.
class Retrier {
 public:
  // Is told for how long calls have been failing, also during pauses.
  using GiveUp = std::function<bool(Milliseconds failing_for)>;

  // `subject` starts its lines in the daemon's log.
  Retrier(std::string subject, GiveUp give_up)
      : subject_(std::move(subject)), give_up_(std::move(give_up)) {}

  // `attempt` returns a Task of a GitHubResult. An error has `maybe_done` if any try had it.
  template <typename Attempt>
  auto with_retries(const char* action, const Attempt& attempt) -> decltype(attempt()) {
    bool maybe_done = false;
    for (int tries = 1;; ++tries) {
      auto result = co_await attempt();
      if (result) {
        note_success();
        co_return result;
      }
      maybe_done = maybe_done || result.error().maybe_done;
      result.error().maybe_done = maybe_done;
      const bool again = co_await pause_after(action, result.error(), tries);
      if (!again) co_return result;
    }
  }

 private:
  using Clock = std::chrono::steady_clock;

  void note_success();
  // False if there is to be no further try.
  Task<bool> pause_after(const char* action, const GitHubError& error, int tries);

  std::string subject_;
  GiveUp give_up_;
  Backoff backoff_{Milliseconds(200), std::chrono::seconds(15)};
  std::optional<Clock::time_point> failing_since_;
};

// The time that has passed since `start`.
[[nodiscard]] Milliseconds time_since(std::chrono::steady_clock::time_point start);

}  // namespace gpu_runner
