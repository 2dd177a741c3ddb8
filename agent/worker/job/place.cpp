#include "agent/worker/job/place.hpp"

#include <poll.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <thread>

#include "agent/common/system/fork.hpp"
#include "support/text.hpp"

namespace gpu_runner {
namespace {

using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;

constexpr auto check_interval = 50ms;
// How long a step waits for a background process to let go of its output.
constexpr auto output_grace = 5s;

using Block = std::array<char, 64 * kib>;

class RunningCommand {
 public:
  RunningCommand(const Command& command, Process process, Fd pipe, const OutputSink& output)
      : process_(std::move(process)), pipe_(std::move(pipe)), output_(output) {
    const auto file = command.environment.find("GITHUB_OUTPUT");
    if (file != command.environment.end()) mark_ = file->second;
  }

  int finish(const StopCheck& should_stop, std::chrono::milliseconds grace) {
    while (!exited_ && !should_stop()) {
      pass_output();
    }
    if (!exited_) stop(grace);
    const auto deadline = Clock::now() + output_grace;
    while (pipe_ && Clock::now() < deadline) {
      pass_output();
    }
    if (pipe_) discard_later_output();
    return process_.wait();
  }

 private:
  // Waits a moment for output or the command's end.
  void pass_output() {
    std::array<pollfd, 2> waits{
        {{pipe_.get(), POLLIN}, {exited_ ? -1 : process_.exit_fd(), POLLIN}}};
    ::poll(waits.data(), waits.size(), check_interval.count());
    exited_ = exited_ || waits[1].revents != 0;
    if (waits[0].revents == 0) return;
    Block block;
    const ssize_t count = ::read(pipe_.get(), block.data(), block.size());
    if (count > 0) {
      output_({block.data(), static_cast<std::size_t>(count)});
    } else {
      pipe_.reset();
    }
  }

  void stop(std::chrono::milliseconds grace) {
    if (signal_and_wait(SIGINT, grace) || signal_and_wait(SIGTERM, grace / 3)) return;
    // A process may fork between being found and being killed.
    constexpr int rounds = 20;
    for (int round = 0; round < rounds && !signal_and_wait(SIGKILL, check_interval); ++round) {
    }
  }

  // Whether all the processes have gone in time.
  bool signal_and_wait(int signal, std::chrono::milliseconds limit) {
    for (const pid_t id : processes()) {
      ::kill(id, signal);
    }
    const auto deadline = Clock::now() + limit;
    do {
      pass_output();
      if (exited_ && processes().empty()) return true;
    } while (Clock::now() < deadline);
    return false;
  }

  // The command's session, and daemons that left it. Those are known by the path of the step's
  // output file in their environment, and have been adopted by the worker's parent.
  [[nodiscard]] std::vector<pid_t> processes() const {
    return find_processes([this, init = ::getppid()](const ProcessInfo& process) {
      if (process.session == process_.id()) return true;
      if (process.parent != init || mark_.empty()) return false;
      return contains(read_file(fmt::format("/proc/{}/environ", process.id)).value_or(""), mark_);
    });
  }

  // A background process lives on into later steps, and must meet neither a full nor a closed pipe.
  void discard_later_output() {
    std::thread([pipe = std::move(pipe_)] {
      Block block;
      while (::read(pipe.get(), block.data(), block.size()) > 0) {
      }
    }).detach();
  }

  Process process_;
  Fd pipe_;
  const OutputSink& output_;
  std::string mark_;
  bool exited_ = false;
};

}  // namespace

std::string Place::search_path() const {
  const auto found = environment().find("PATH");
  return found == environment().end() ? "" : found->second;
}

Result<fs::path> LocalPlace::find(std::string_view program, std::string_view search_path) {
  if (auto found = find_program(program, search_path)) return std::move(*found);
  return fail(
      "{}: command not found. Install it on the node, where the job's user can run it, or choose "
      "another shell.",
      program);
}

Result<int> LocalPlace::run(const Command& command, const OutputSink& output,
                            const StopCheck& should_stop) {
  return run_locally(command, output, should_stop, facts_.host().stop_grace);
}

Result<int> run_locally(const Command& command, const OutputSink& output,
                        const StopCheck& should_stop, std::chrono::milliseconds stop_grace) {
  TRY_ASSIGN(Pipe pipe, make_pipe());
  auto process = Process::start(command, {-1, pipe.write.get(), pipe.write.get()});
  if (!process) {
    return fail("{} (working directory '{}')", process.error().message, command.folder.string());
  }
  pipe.write.reset();
  return RunningCommand(command, std::move(*process), std::move(pipe.read), output)
      .finish(should_stop, stop_grace);
}

}  // namespace gpu_runner
