#include "agent/process/launch.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>

#include "agent/sandbox/fork.hpp"
#include "protocol/http/node_network.hpp"

namespace gpu_runner {
namespace {

Result<Fd> memory_file(std::string_view content) {
  Fd file(::memfd_create("job", MFD_CLOEXEC));
  if (!file) return fail_errno("cannot hand the job to its agent");
  TRY(write_all(file.get(), content));
  ::lseek(file.get(), 0, SEEK_SET);
  return file;
}

// Copies above the range of their targets, so that placing one overwrites no other.
Result<std::vector<Fd>> copies_above(const std::vector<int>& descriptors) {
  std::vector<Fd> copies;
  for (const int descriptor : descriptors) {
    copies.emplace_back(::fcntl(descriptor, F_DUPFD_CLOEXEC, static_cast<int>(descriptors.size())));
    if (!copies.back()) return fail_errno("cannot start the job's agent");
  }
  return copies;
}

// The agent makes this file before it does anything else, and holds a record lock on it. Such a
// lock names its process, is not inherited, and ends with it.
fs::path mark_file(const fs::path& job_folder) {
  return job_folder / "agent";
}

// Nothing if there is none, and 0 for one in another pid namespace.
std::optional<pid_t> holder_of(const Fd& mark) {
  struct flock lock{.l_type = F_WRLCK};
  if (::fcntl(mark.get(), F_GETLK, &lock) != 0 || lock.l_type == F_UNLCK) return std::nullopt;
  return lock.l_pid;
}

// The parent has threads, so only system calls are safe here.
[[noreturn]] void become_agent(const std::vector<Fd>& descriptors, const fs::path& mark,
                               char* const* environment) {
  ::setsid();
  int target = 0;
  for (const Fd& source : descriptors) {
    ::dup2(source.get(), target++);
  }
  ::close_range(target, ~0U, 0);
  const struct flock whole_file{.l_type = F_WRLCK};
  if (::fcntl(::open(mark.c_str(), O_WRONLY | O_CREAT, 0600), F_SETLK, &whole_file) != 0) {
    constexpr std::string_view problem = "cannot write to the state folder; is its disk full?\n";
    std::ignore = ::write(STDERR_FILENO, problem.data(), problem.size());
    ::_exit(EXIT_FAILURE);
  }
  // /proc/self/exe is this very build, also after an upgrade has replaced the file.
  ::execle("/proc/self/exe", "gpu-runner", "agent", nullptr, environment);
  ::_exit(127);
}

// The agent starts with every signal blocked, so it runs none of the parent's handlers and loses no
// early cancel.
class BlockedSignals {
 public:
  BlockedSignals() {
    sigset_t all;
    ::sigfillset(&all);
    ::pthread_sigmask(SIG_SETMASK, &all, &before_);
  }
  BlockedSignals(const BlockedSignals&) = delete;
  BlockedSignals& operator=(const BlockedSignals&) = delete;
  ~BlockedSignals() { ::pthread_sigmask(SIG_SETMASK, &before_, nullptr); }

 private:
  sigset_t before_{};
};

}  // namespace

Result<AgentHandle> launch_agent(const AgentSpec& spec, const JournalWriter& journal,
                                 const std::vector<int>& locks, const fs::path& cgroup) {
  TRY_ASSIGN(const Fd input, memory_file(encode_spec(spec)));
  TRY_ASSIGN(const Fd output,
             open_file(agent_output_file(spec.job_folder), O_WRONLY | O_CREAT | O_APPEND));
  std::vector<int> descriptors{input.get(), output.get(), output.get(), journal.fd()};
  descriptors.insert(descriptors.end(), locks.begin(), locks.end());
  TRY_ASSIGN(const std::vector<Fd> copies, copies_above(descriptors));
  std::vector<std::string> variables;
  for (const auto& [name, value] : networked_environment()) {
    variables.push_back(fmt::format("{}={}", name, value));
  }
  std::vector<char*> environment(variables.size() + 1);
  std::ranges::transform(variables, environment.begin(), [](auto& text) { return text.data(); });

  const fs::path mark = mark_file(spec.job_folder);
  const BlockedSignals blocked;
  TRY_ASSIGN(const pid_t id, fork_into(cgroup, 0));
  if (id == 0) become_agent(copies, mark, environment.data());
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
