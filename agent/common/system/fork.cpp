#include "agent/common/system/fork.hpp"

#include <fcntl.h>
#include <linux/sched.h>
#include <poll.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <limits>
#include <map>
#include <set>

#include "protocol/value/json.hpp"
#include "support/process.hpp"
#include "support/text.hpp"

namespace gpu_runner {
namespace {

std::optional<ProcessInfo> read_process(const std::string& folder) {
  const auto id = parse_integer(folder);
  if (!id) return std::nullopt;
  const std::string stat = read_file(fs::path("/proc") / folder / "stat").value_or("");
  // The fields follow the program's name, which may itself hold brackets and spaces.
  const auto fields = split(std::string_view(stat).substr(stat.rfind(')') + 1), ' ');
  if (fields.size() < 5 || fields[1] == "Z") return std::nullopt;
  return ProcessInfo{.id = static_cast<pid_t>(*id),
                     .parent = static_cast<pid_t>(parse_integer(fields[2]).value_or(0)),
                     .session = static_cast<pid_t>(parse_integer(fields[4]).value_or(0))};
}

// Reaps the children that have ended, and says whether others remain.
bool has_living_children() {
  for (;;) {
    const pid_t reaped = ::waitpid(-1, nullptr, WNOHANG);
    if (reaped <= 0) return reaped == 0;
  }
}

}  // namespace

Result<ChildWork> ChildWork::start(const Work& work) {
  TRY_ASSIGN(Fd report, make_memory_file());
  const auto work_and_report = [&] {
    const auto done = work();
    const Object outcome =
        done ? Object{{"value", *done}} : Object{{"error", done.error().message}};
    return write_all(report.get(), to_json(outcome)) ? EXIT_SUCCESS : EXIT_FAILURE;
  };
  TRY_ASSIGN(const pid_t child, fork_to(work_and_report));
  return ChildWork(child, std::move(report));
}

Result<Value> ChildWork::finish(const Fd& answer) const {
  const Fd process = open_process(child_);
  std::array<pollfd, 2> waits{{{process.get(), POLLIN}, {answer.get(), POLLRDHUP}}};
  ::poll(waits.data(), waits.size(), -1);
  if (waits[0].revents == 0) return fail("the request was withdrawn");
  const int status = wait_for_child(child_);
  if (status != EXIT_SUCCESS) return fail("the download ended with exit status {}", status);
  ::lseek(report_.get(), 0, SEEK_SET);
  TRY_ASSIGN(const std::string text, read_all(report_.get(), mib));
  TRY_ASSIGN(const Value outcome, parse_json(text, KeyCase::exact));
  if (outcome["error"].is_string()) return fail("{}", outcome["error"].string());
  return outcome["value"];
}

Result<Value> run_in_child(const Work& work, const Fd& answer) {
  TRY_ASSIGN(const ChildWork child, ChildWork::start(work));
  return child.finish(answer);
}

Result<Fd> make_memory_file() {
  Fd file(::memfd_create("text", MFD_CLOEXEC));
  if (!file) return fail_errno("cannot make a file in memory");
  return file;
}

Result<std::string> read_from_start(int file) {
  ::lseek(file, 0, SEEK_SET);
  return read_all(file, std::numeric_limits<std::uint32_t>::max());
}

Result<pid_t> fork_into(const fs::path& cgroup, std::uint64_t flags) {
  // A sibling has the signal of the process that makes it, and Linux refuses to be told one.
  const std::uint64_t exit_signal = (flags & CLONE_PARENT) != 0 ? 0 : SIGCHLD;
  clone_args arguments{.flags = flags, .exit_signal = exit_signal};
  Fd folder;
  if (!cgroup.empty()) {
    TRY_ASSIGN(folder, open_file(cgroup, O_RDONLY | O_DIRECTORY));
    arguments.flags |= CLONE_INTO_CGROUP;
    arguments.cgroup = static_cast<std::uint64_t>(folder.get());
  }
  // Container engines refuse clone3 to unprivileged containers, so it is used only when needed.
  const long id =
      arguments.flags == 0 ? ::fork() : ::syscall(SYS_clone3, &arguments, sizeof arguments);
  if (id < 0) return fail_errno("cannot start a process");
  return static_cast<pid_t>(id);
}

Result<pid_t> fork_to(const std::function<int()>& body, const fs::path& cgroup,
                      std::uint64_t namespaces) {
  TRY_ASSIGN(const pid_t id, fork_into(cgroup, namespaces));
  if (id != 0) return id;
  // An exception must not unwind into the parent's frames.
  try {
    ::_exit(body());
  } catch (const std::exception& error) {
    fmt::print(stderr, "{}\n", error.what());
    ::_exit(EXIT_FAILURE);
  }
}

void close_all_but(std::vector<int> kept) {
  std::ranges::sort(kept);
  int first = STDERR_FILENO + 1;
  for (const int descriptor : kept) {
    if (descriptor > first) ::close_range(first, descriptor - 1, 0);
    first = std::max(first, descriptor + 1);
  }
  ::close_range(first, ~0U, 0);
}

std::vector<pid_t> find_processes(const std::function<bool(const ProcessInfo&)>& chosen) {
  std::multimap<pid_t, pid_t> children;
  std::vector<pid_t> pending;
  for (const auto& folder : list_folder("/proc")) {
    const auto process = read_process(folder);
    if (!process) continue;
    children.emplace(process->parent, process->id);
    if (chosen(*process)) pending.push_back(process->id);
  }
  std::set<pid_t> found;
  while (!pending.empty()) {
    const pid_t id = pending.back();
    pending.pop_back();
    if (!found.insert(id).second) continue;
    for (auto [child, end] = children.equal_range(id); child != end; ++child) {
      pending.push_back(child->second);
    }
  }
  return {found.begin(), found.end()};
}

void adopt_orphans() {
  ::prctl(PR_SET_CHILD_SUBREAPER, 1);
}

void kill_descendants() {
  const auto is_child = [self = ::getpid()](const ProcessInfo& process) {
    return process.parent == self;
  };
  while (has_living_children()) {
    const auto descendants = find_processes(is_child);
    const auto killed = std::ranges::count_if(
        descendants, [](pid_t id) { return ::kill(id, SIGKILL) == 0 || errno == ESRCH; });
    // Without a sandbox, what a step started through sudo is out of reach.
    if (killed == 0 && !descendants.empty()) return;
    ::usleep(1000);
  }
}

}  // namespace gpu_runner
