// Forking into a cgroup and new namespaces, work in a child, and ending a process's descendants.
#pragma once

#include <sys/types.h>

#include <cstdint>
#include <functional>
#include <thread>
#include <vector>

#include "protocol/value/value.hpp"
#include "support/fd.hpp"
#include "support/files.hpp"

namespace gpu_runner {

// Work of root's that is done in a child process, which may give up root.

using Work = std::function<Result<Value>()>;

class ChildWork {
 public:
  [[nodiscard]] static Result<ChildWork> start(const Work& work);

  // Gives what the work gave. Fails as soon as the other end of `answer` is closed; the caller then
  // ends the child.
  [[nodiscard]] Result<Value> finish(const Fd& answer) const;

 private:
  ChildWork(pid_t child, Fd report) : child_(child), report_(std::move(report)) {}

  pid_t child_;
  Fd report_;
};

// Starts and finishes it.
[[nodiscard]] Result<Value> run_in_child(const Work& work, const Fd& answer);

// A file without a name, through which processes pass a text of any size.
[[nodiscard]] Result<Fd> make_memory_file();
[[nodiscard]] Result<std::string> read_from_start(int file);

// Like fork(). The child starts in `cgroup` unless that is empty, which saves the milliseconds that
// moving a process takes. `flags` are CLONE_NEW* or CLONE_PARENT.
[[nodiscard]] Result<pid_t> fork_into(const fs::path& cgroup, std::uint64_t flags);

// Runs `body` in a child that exits with its result. For a parent without threads.
[[nodiscard]] Result<pid_t> fork_to(const std::function<int()>& body, const fs::path& cgroup = {},
                                    std::uint64_t namespaces = 0);

// For work that changes namespaces, from which there may be no way back.
template <typename Work>
auto on_a_thread(const Work& work) {
  decltype(work()) result;
  std::thread([&] { result = work(); }).join();
  return result;
}

// Closes every descriptor above standard error but these.
void close_all_but(std::vector<int> kept);

struct ProcessInfo {
  pid_t id = 0;
  pid_t parent = 0;
  pid_t session = 0;
};

// The living processes for which `chosen` holds, and all their descendants.
[[nodiscard]] std::vector<pid_t> find_processes(
    const std::function<bool(const ProcessInfo&)>& chosen);

// Makes orphans below this process its children, so that kill_descendants() finds them.
void adopt_orphans();

// Returns when this process has no child left.
void kill_descendants();

}  // namespace gpu_runner
