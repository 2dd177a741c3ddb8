// Starting programs and waiting for them.
#pragma once

#include <sys/types.h>

#include <chrono>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "support/files.hpp"

namespace gpu_runner {

using Environment = std::map<std::string, std::string, std::less<>>;

// Long work asks this now and then, and gives up when it answers true.
using StopCheck = std::function<bool()>;

[[nodiscard]] Environment current_environment();

// Empty if it is not set.
[[nodiscard]] std::string environment_variable(const char* name);

// Looks `name` up in `search_path` as a shell does. A name with a slash is only checked.
[[nodiscard]] std::optional<fs::path> find_program(std::string_view name,
                                                   std::string_view search_path);

struct Command {
  // The first is the program: a path, or a name on the PATH of `environment`.
  std::vector<std::string> arguments;
  Environment environment;
  // Empty for the current one.
  fs::path folder;
};

// A child in a session of its own, with default signal handling. If the owner goes before wait()
// was called, the child's process group is killed.
class Process {
 public:
  // descriptors[i] becomes the child's descriptor i; -1 stands for /dev/null. It gets no others.
  [[nodiscard]] static Result<Process> start(const Command& command,
                                             const std::vector<int>& descriptors);
  Process(Process&& other) noexcept;
  Process& operator=(Process&&) = delete;
  ~Process();

  [[nodiscard]] pid_t id() const { return id_; }
  // Becomes readable when the child has ended.
  [[nodiscard]] int exit_fd() const { return exit_fd_.get(); }
  // The exit status, or 128 plus the signal.
  int wait();
  // Lets the child outlive this owner.
  void detach() { id_ = -1; }

 private:
  explicit Process(pid_t id);

  pid_t id_;
  Fd exit_fd_;
};

struct ProgramOutput {
  int status = 0;
  std::string out;
  std::string err;
};

// Runs a program to its end and keeps what it printed. Past `limit` it is killed: an error.
[[nodiscard]] Result<ProgramOutput> run_program(const Command& command, std::chrono::seconds limit);

// As exec wants its arguments and variables. Valid while `strings` is.
[[nodiscard]] std::vector<char*> pointers_to(const std::vector<std::string>& strings);

// Waits for a child; the result is as for Process::wait().
int wait_for_child(pid_t id);

// A descriptor that names the process for good, and becomes readable when it ends.
[[nodiscard]] Fd open_process(pid_t id);
void signal_process(const Fd& process, int signal);

}  // namespace gpu_runner
