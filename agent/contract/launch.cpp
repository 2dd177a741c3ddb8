#include "agent/contract/launch.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <functional>

#include "agent/contract/exec.hpp"
#include "agent/contract/spec_files.hpp"

namespace gpu_runner {
namespace {

fs::path mark_file(const fs::path& job_folder) {
  return job_folder / "agent";
}

// Nothing if there is none, and 0 for one in another pid namespace.
std::optional<pid_t> holder_of(const Fd& mark) {
  struct flock lock{.l_type = F_WRLCK};
  if (::fcntl(mark.get(), F_GETLK, &lock) != 0 || lock.l_type == F_UNLCK) return std::nullopt;
  return lock.l_pid;
}

}  // namespace

Result<AgentHandle> launch_agent(const AgentSpec& spec, const JournalWriter& journal,
                                 const std::vector<int>& locks, const fs::path& cgroup,
                                 PreforkedAgent& preforked) {
  const fs::path& job_folder = spec.host.job_folder;
  TRY_ASSIGN(const std::vector<Fd> shares, write_spec_files(spec));
  TRY_ASSIGN(const Fd output,
             open_file(agent_output_file(job_folder), O_WRONLY | O_CREAT | O_APPEND));
  std::vector<int> descriptors{shares.front().get(), output.get(), output.get(), journal.fd()};
  std::transform(shares.begin() + 1, shares.end(), std::back_inserter(descriptors),
                 std::mem_fn(&Fd::get));
  descriptors.insert(descriptors.end(), locks.begin(), locks.end());
  TRY_ASSIGN(std::vector<Fd> copies, copies_above(descriptors));

  const AgentStart start{std::move(copies), mark_file(job_folder), cgroup};
  const auto taken = preforked.take(start);
  TRY_ASSIGN(const pid_t id, taken ? Result<pid_t>(*taken) : exec_agent(start));
  return AgentHandle{id, open_process(id)};
}

bool has_had_agent(const fs::path& job_folder) {
  return path_exists(mark_file(job_folder));
}

std::optional<AgentHandle> find_agent(const fs::path& job_folder) {
  const auto mark = open_file(mark_file(job_folder), O_RDONLY);
  const auto id = mark ? holder_of(*mark) : std::nullopt;
  if (!id) return std::nullopt;
  AgentHandle agent{*id, open_process(*id)};
  // Asked again, because the id may have gone to another process before it was opened.
  if (!agent.process || holder_of(*mark) != id) return std::nullopt;
  return agent;
}

fs::path agent_output_file(const fs::path& job_folder) {
  return job_folder / "agent-output";
}

}  // namespace gpu_runner
