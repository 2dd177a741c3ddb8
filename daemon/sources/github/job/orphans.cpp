// complete_orphaned_jobs() of acquired_job.hpp.
#include <unistd.h>

#include "agent/process/launch.hpp"
#include "agent/process/signals.hpp"
#include "daemon/loop/log.hpp"
#include "daemon/loop/task_group.hpp"
#include "daemon/sources/github/job/acquired_job.hpp"
#include "daemon/sources/github/job/claim.hpp"
#include "daemon/sources/github/job/completion.hpp"
#include "support/text.hpp"

namespace gpu_runner {
namespace {

// An agent outlives its daemon, and would go on with a job that GitHub shows as failed. A stored
// process id could be another process's by now, so it is known by its output file instead. Of the
// processes that share that file, the agent leads the session.
void stop_agent_of(const fs::path& job_folder) {
  for (const std::string& name : list_folder("/proc")) {
    const auto id = static_cast<pid_t>(parse_integer(name).value_or(0));
    if (id == 0 || ::getsid(id) != id) continue;
    const Fd process = open_process(id);
    std::error_code gone;
    const fs::path output = fs::path("/proc") / name / "fd" / "1";
    if (process && fs::equivalent(output, agent_output_file(job_folder), gone)) {
      signal_process(process, shutdown_signal);
    }
  }
}

Task<> complete_orphan(Node& node, GitHubCaller caller, JobClaim claim, ClaimRecord record) {
  const std::string subject = fmt::format("job {} of {}", record.address.job_id, record.forge_url);
  const Annotation cause{.message = "The runner stopped while this job ran. Run it again."};
  const Completion completion = record.completion.value_or(Completion{.annotations = {cause}});
  log_warning("{} was left by an earlier daemon; completing it as {}", subject,
              to_string(completion.result));
  if (record.node_job > 0) {
    const fs::path folder = node.state_folder() / "jobs" / std::to_string(record.node_job);
    const std::function<void()> work = [&folder] { stop_agent_of(folder); };
    co_await run_blocking(work);
  }
  const auto services = open_job_services(caller, record.address, {}, {});
  bool settled = true;
  if (services)
    settled = co_await complete_at_github(node, *services->control, completion, subject);
  if (settled) claim.remove();
}

}  // namespace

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
