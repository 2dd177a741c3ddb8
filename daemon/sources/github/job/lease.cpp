#include "daemon/sources/github/job/lease.hpp"

#include <algorithm>

#include "daemon/loop/log.hpp"

namespace gpu_runner {
namespace {

using std::chrono::minutes;
using std::chrono::seconds;

constexpr Milliseconds usual_pause = minutes(1);
constexpr Milliseconds pause_after_refusal = seconds(15);
constexpr Milliseconds patience_at_the_start = seconds(30);
// GitHub's ten minutes, and the five that the official runner adds.
constexpr Milliseconds longest_time_without_renewal = minutes(15);

// An end in the past means that this node's clock is ahead.
Milliseconds pause_until_renewal(std::optional<Timestamp> end) {
  if (!end || *end <= now()) return usual_pause;
  const auto third = std::chrono::floor<Milliseconds>((*end - now()) / 3);
  return std::clamp<Milliseconds>(third, Milliseconds(500), usual_pause);
}

}  // namespace

Task<Result<>> JobLease::confirm(JobProtocol protocol, StopCheck should_stop) {
  const bool is_claim = protocol == JobProtocol::pool;
  const Milliseconds patience = is_claim ? longest_time_without_renewal : patience_at_the_start;
  const Insister::GiveUp give_up = [&](Milliseconds failing_for) {
    return failing_for > (should_stop() ? patience_when_stopping : patience);
  };
  const auto renewed = co_await renew(give_up);
  if (renewed) co_return Result<>();
  if (!is_claim && renewed.error().kind == GitHubError::Kind::unavailable) co_return Result<>();
  disowned_ = disowned_ || is_claim;
  co_return fail("GitHub did not let this runner keep the job: {}", renewed.error().message);
}

Task<> JobLease::keep() {
  const auto has_lapsed = [this] { return time_since(renewed_) > longest_time_without_renewal; };
  const Insister::GiveUp give_up = [&](Milliseconds) { return released_ || has_lapsed(); };
  while (!released_ && !is_lost()) {
    co_await releasing_.wait_for(pause_);
    if (released_) break;
    const auto renewed = co_await renew(give_up);
    if (renewed || released_) continue;
    lapsed_ = has_lapsed();
    log_error("{}: {}: {}", subject_,
              is_lost() ? "its lease is lost, so it is stopped" : "cannot renew its lease",
              renewed.error().message);
  }
}

void JobLease::release() {
  released_ = true;
  releasing_.notify();
}

Task<GitHubResult<>> JobLease::renew(const Insister::GiveUp& give_up) {
  Insister calls(subject_, give_up);
  const auto attempt = [this] { return control_->renew(); };
  const auto end = co_await calls.insist("renew its lease", attempt);
  if (!end) {
    // A renewal that crosses the completion on its way is refused too.
    disowned_ = !released_ && end.error().kind == GitHubError::Kind::not_found;
    pause_ = pause_after_refusal;
    co_return tl::unexpected(end.error());
  }
  renewed_ = Clock::now();
  pause_ = pause_until_renewal(*end);
  co_return GitHubResult<>();
}

}  // namespace gpu_runner
