#include "daemon/forge/github/job/completion.hpp"

#include "daemon/forge/github/job/insister.hpp"
#include "daemon/loop/log.hpp"

namespace gpu_runner {
namespace {

using Kind = GitHubError::Kind;

// What GitHub answers when an earlier try has arrived and ended the job.
bool may_mean_completed(const GitHubError& error) {
  return error.maybe_done && error.kind != Kind::unavailable && error.kind != Kind::unusable;
}

}  // namespace

Task<bool> complete_at_github(JobQueue& queue, JobControl& control, Completion completion,
                              std::string subject) {
  Retrier calls(subject, [&queue](Milliseconds failing_for) {
    return failing_for > (queue.stops_its_jobs() ? patience_when_stopping : longest_outage);
  });
  const auto attempt = [&] { return control.complete(completion); };
  auto completed = co_await calls.with_retries("complete it", attempt);
  // Steps and annotations hold text that the job chose, which must not cost it its result.
  if (!completed && completed.error().kind == Kind::rejected && !completion.steps.empty()) {
    const bool maybe_done = completed.error().maybe_done;
    log_warning("{}: completing it without its steps: {}", subject, completed.error().message);
    completion.steps.clear();
    completion.annotations.clear();
    completed = co_await calls.with_retries("complete it", attempt);
    if (!completed && maybe_done) completed.error().maybe_done = true;
  }
  if (completed || may_mean_completed(completed.error())) co_return true;
  log_error("{}: cannot complete it: {}", subject, completed.error().message);
  co_return completed.error().kind != Kind::unavailable;
}

}  // namespace gpu_runner
