#include "agent/contract/exec.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <cstdlib>

#include "agent/common/system/fork.hpp"
#include "support/process.hpp"

namespace gpu_runner {
namespace {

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

// The runner's environment may hold the operator's credentials, a proxy's password, or a secret
// that `run` was told to take from there. So an agent gets only what it and its libraries read.
bool is_read_by_agent(std::string_view name) {
  constexpr auto names = std::to_array<std::string_view>(
      {"PATH", "HOME", "TMPDIR", "TZ", "LANG", "LANGUAGE", "DOCKER_HOST", "XDG_RUNTIME_DIR",
       "CONTAINERS_REGISTRIES_CONF", "ACTIONS_RUNNER_ACTION_ARCHIVE_CACHE", "GLIBC_TUNABLES",
       "HOSTALIASES", "LOCALDOMAIN", "RES_OPTIONS"});
  constexpr auto starts =
      std::to_array<std::string_view>({"LC_", "LD_", "SSL_CERT_", "OPENSSL_", "GPU_RUNNER_TEST_"});
  return std::ranges::count(names, name) > 0 || name.ends_with("SAN_OPTIONS") ||
         std::ranges::any_of(starts,
                             [&](std::string_view start) { return name.starts_with(start); });
}

}  // namespace

Result<std::vector<Fd>> copies_above(const std::vector<int>& descriptors) {
  std::vector<Fd> copies;
  for (const int descriptor : descriptors) {
    copies.emplace_back(::fcntl(descriptor, F_DUPFD_CLOEXEC, static_cast<int>(descriptors.size())));
    if (!copies.back()) return fail_errno("cannot start the job's agent");
  }
  return copies;
}

Result<pid_t> exec_agent(const AgentStart& start) {
  std::vector<std::string> variables;
  for (const auto& [name, value] : current_environment()) {
    if (is_read_by_agent(name)) variables.push_back(fmt::format("{}={}", name, value));
  }
  const std::vector<char*> environment = pointers_to(variables);

  const BlockedSignals blocked;
  TRY_ASSIGN(const pid_t id, fork_into(start.cgroup, 0));
  if (id != 0) return id;
  settle_in(start);
  // /proc/self/exe is this very build, also after an upgrade has replaced the file.
  ::execle("/proc/self/exe", "gpu-runner", "agent", nullptr, environment.data());
  ::_exit(127);
}

// The parent may have threads, so only system calls are safe here.
void settle_in(const AgentStart& start) {
  ::setsid();
  int target = 0;
  for (const Fd& source : start.descriptors) {
    ::dup2(source.get(), target++);
  }
  ::close_range(target, ~0U, 0);
  if (start.mark.empty()) return;
  const struct flock whole_file{.l_type = F_WRLCK};
  if (::fcntl(::open(start.mark.c_str(), O_WRONLY | O_CREAT, 0600), F_SETLK, &whole_file) != 0) {
    constexpr std::string_view problem = "cannot write to the state folder; is its disk full?\n";
    std::ignore = ::write(STDERR_FILENO, problem.data(), problem.size());
    ::_exit(EXIT_FAILURE);
  }
}

}  // namespace gpu_runner
