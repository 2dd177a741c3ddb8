// Also complete_orphaned_jobs() of acquired_job.hpp.
#include "daemon/sources/github/job/completion.hpp"

#include <boost/asio/this_coro.hpp>

#include "daemon/loop/log.hpp"
#include "daemon/loop/task_group.hpp"
#include "daemon/sources/github/job/acquired_job.hpp"
#include "daemon/sources/github/job/claim.hpp"
#include "daemon/sources/github/job/insister.hpp"

namespace gpu_runner {
namespace {

using Kind = GitHubError::Kind;

constexpr Milliseconds longest_patience = std::chrono::minutes(15);

// What GitHub answers when an earlier try has arrived and ended the job.
bool may_mean_completed(const GitHubError& error) {
  return error.maybe_done && error.kind != Kind::unavailable && error.kind != Kind::unusable;
}

Task<> complete_orphan(Node& node, GitHubCaller caller, JobClaim claim, ClaimRecord record) {
  const std::string subject = fmt::format("job {} of {}", record.address.job_id, record.forge_url);
  const Annotation cause{.message = "The runner stopped while this job ran. Run it again."};
  const Completion completion = record.completion.value_or(Completion{.annotations = {cause}});
  log_warning("{} was left by an earlier daemon; completing it as {}", subject,
              to_string(completion.result));
  const auto services = open_job_services(caller, record.address, {}, {});
  bool settled = true;
  if (services)
    settled = co_await complete_at_github(node, *services->control, completion, subject);
  if (settled) claim.remove();
}

}  // namespace

Task<bool> complete_at_github(const Node& node, JobControl& control, Completion completion,
                              std::string subject) {
  Insister calls(subject, [&node](Milliseconds failing_for) {
    return failing_for > (node.stopping() ? patience_when_stopping : longest_patience);
  });
  const auto attempt = [&] { return control.complete(completion); };
  auto completed = co_await calls.insist("complete it", attempt);
  // Steps and annotations hold text that the job chose, which must not cost it its result.
  if (!completed && completed.error().kind == Kind::rejected && !completion.steps.empty() &&
      !completed.error().maybe_done) {
    log_warning("{}: completing it without its steps: {}", subject, completed.error().message);
    completion.steps.clear();
    completion.annotations.clear();
    completed = co_await calls.insist("complete it", attempt);
  }
  if (completed || may_mean_completed(completed.error())) co_return true;
  log_error("{}: cannot complete it: {}", subject, completed.error().message);
  co_return completed.error().kind != Kind::unavailable;
}

Task<> complete_orphaned_jobs(Node& node, GitHubCaller caller, std::string forge_url) {
  TaskGroup tasks(co_await boost::asio::this_coro::executor);
  // Nothing is awaited in this loop, so another source never finds its own records locked by it.
  for (JobClaim& claim : JobClaim::take_orphans(node.state_folder())) {
    auto record = claim.read();
    if (!record) log_warning("{}", record.error().message);
    if (!record || record->forge_url != forge_url) continue;
    tasks.start("completing an orphaned job",
                complete_orphan(node, caller, std::move(claim), std::move(*record)));
  }
  co_await tasks.join();
}

}  // namespace gpu_runner
