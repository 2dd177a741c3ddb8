#include "daemon/forge/github/job/job_lock.hpp"

#include <algorithm>

#include "daemon/loop/log.hpp"
#include "protocol/github/call.hpp"

namespace gpu_runner {
namespace {

using std::chrono::minutes;
using std::chrono::seconds;

constexpr Milliseconds usual_pause = minutes(1);
constexpr Milliseconds pause_after_refusal = seconds(15);
constexpr Milliseconds patience_at_the_start = seconds(30);
// GitHub's ten minutes, and the five that the official runner adds.
constexpr Milliseconds length_of_a_lease = minutes(15);

// An end in the past means that this node's clock is ahead.
Milliseconds pause_until_renewal(std::optional<Timestamp> end) {
  if (!end || *end <= now()) return usual_pause;
  const auto third = std::chrono::floor<Milliseconds>((*end - now()) / 3);
  return std::clamp<Milliseconds>(third, Milliseconds(500), usual_pause);
}

Milliseconds patience_for(JobLock::Purpose purpose) {
  if (purpose == JobLock::Purpose::claim) return length_of_a_lease;
  return purpose == JobLock::Purpose::late_start ? longest_outage : patience_at_the_start;
}

}  // namespace

Task<Result<>> JobLock::confirm(Purpose purpose, StopCheck should_stop) {
  const Retrier::GiveUp give_up = [&](Milliseconds failing_for) {
    return failing_for > (should_stop() ? patience_when_stopping : patience_for(purpose));
  };
  const auto renewed = co_await renew(give_up);
  if (renewed || (purpose == Purpose::start && away_)) co_return Result<>();
  disowned_ = disowned_ || purpose == Purpose::claim;
  if (disowned_ && purpose == Purpose::report) {
    log_warning("{} has ended on GitHub meanwhile: {}", subject_, renewed.error().message);
  }
  co_return fail("GitHub did not let this runner keep the job: {}", renewed.error().message);
}

// An outage does not end the job: only GitHub knows whether its leases run out meanwhile.
Task<> JobLock::keep() {
  const Retrier::GiveUp give_up = [&](Milliseconds) { return released_ || has_lapsed(); };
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

void JobLock::release() {
  released_ = true;
  releasing_.notify();
}

Task<GitHubResult<>> JobLock::renew(const Retrier::GiveUp& give_up) {
  Retrier calls(subject_, [&](Milliseconds failing_for) {
    away_ = true;
    return give_up(failing_for);
  });
  const auto attempt = [this] { return control_->renew(); };
  const auto end = co_await calls.with_retries("renew its lease", attempt);
  away_ = !end && end.error().kind == GitHubError::Kind::unavailable;
  if (!end) {
    const bool is_gone = end.error().kind == GitHubError::Kind::not_found ||
                         cause_of(end.error()) == Cause::runner_gone;
    // A renewal that crosses the completion on its way is refused too.
    disowned_ = !released_ && is_gone;
    if (!away_ && !refused_since_) refused_since_ = Clock::now();
    pause_ = pause_after_refusal;
    co_return tl::unexpected(end.error());
  }
  renewed_ = Clock::now();
  refused_since_.reset();
  pause_ = pause_until_renewal(*end);
  co_return GitHubResult<>();
}

bool JobLock::has_lapsed() const {
  if (away_) return time_since(renewed_) > longest_outage;
  return refused_since_ && time_since(*refused_since_) > length_of_a_lease;
}

}  // namespace gpu_runner
