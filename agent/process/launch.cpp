#include "agent/process/launch.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <csignal>

#include "agent/sandbox/fork.hpp"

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

// The parent has threads, so only system calls are safe here.
[[noreturn]] void become_agent(const std::vector<Fd>& descriptors) {
  ::setsid();
  int target = 0;
  for (const Fd& source : descriptors) {
    ::dup2(source.get(), target++);
  }
  ::close_range(target, ~0U, 0);
  // /proc/self/exe is this very build, also after an upgrade has replaced the file.
  ::execl("/proc/self/exe", "gpu-runner", "agent", nullptr);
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

  const BlockedSignals blocked;
  TRY_ASSIGN(const pid_t id, fork_into(cgroup, 0));
  if (id == 0) become_agent(copies);
  return AgentHandle{id, open_process(id)};
}

fs::path agent_output_file(const fs::path& job_folder) {
  return job_folder / "agent-output";
}

}  // namespace gpu_runner
