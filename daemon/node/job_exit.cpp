#include "daemon/node/job_exit.hpp"

#include <sys/resource.h>
#include <sys/wait.h>

#include "daemon/loop/async.hpp"

namespace gpu_runner {

Task<AgentExit> wait_for_agent(AgentHandle& agent) {
  co_await wait_readable(agent.process.get());
  agent.process.reset();
  int status = 0;
  rusage used{};
  // An agent that was taken over is another's child.
  if (::wait4(agent.id, &status, WNOHANG, &used) <= 0) co_return AgentExit();
  JobUsage usage{.peak_memory_bytes = static_cast<std::uint64_t>(used.ru_maxrss) * kib};
  for (const timeval& time : {used.ru_utime, used.ru_stime}) {
    usage.cpu_seconds += static_cast<double>(time.tv_sec) + static_cast<double>(time.tv_usec) / 1e6;
  }
  co_return AgentExit{WIFSIGNALED(status) ? 128 + WTERMSIG(status) : WEXITSTATUS(status), usage};
}

Task<> empty_cgroup(const JobCgroup& cgroup) {
  constexpr std::chrono::seconds round(1);
  bool empty = cgroup.folder().empty();
  const std::function<void()> kill = [&] { empty = cgroup.kill_all(round); };
  while (!empty) {
    co_await run_blocking(kill);
    if (!empty) co_await sleep_for(round);
  }
}

}  // namespace gpu_runner
