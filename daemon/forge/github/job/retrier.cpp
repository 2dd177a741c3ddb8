#include "daemon/forge/github/job/retrier.hpp"

#include "daemon/loop/log.hpp"

namespace gpu_runner {
namespace {

// A single failure is ordinary; this many in a row are worth a line.
constexpr int tries_before_warning = 3;
// A 403 may be a signed URL that has just expired, or a proxy's.
constexpr int tries_when_forbidden = 3;

}  // namespace

void Retrier::note_success() {
  backoff_.reset();
  failing_since_.reset();
}

Task<bool> Retrier::pause_after(const char* action, const GitHubError& error, int tries) {
  const bool may_pass =
      error.kind == GitHubError::Kind::unavailable ||
      (error.kind == GitHubError::Kind::forbidden && tries < tries_when_forbidden);
  if (!may_pass) co_return false;
  if (tries == tries_before_warning) {
    log_warning("{}: cannot {} yet: {}", subject_, action, error.message);
  }
  const Clock::time_point start = Clock::now();
  const Clock::time_point failing_since = failing_since_.value_or(start);
  failing_since_ = failing_since;
  const Milliseconds pause = std::max(backoff_.next(), error.retry_after);
  while (!give_up_(time_since(failing_since))) {
    if (time_since(start) >= pause) co_return true;
    co_await sleep_for(Milliseconds(100));
  }
  co_return false;
}

Milliseconds time_since(std::chrono::steady_clock::time_point start) {
  return std::chrono::floor<Milliseconds>(std::chrono::steady_clock::now() - start);
}

}  // namespace gpu_runner
