#include "agent/worker/job/interactive.hpp"

#include <fcntl.h>
#include <poll.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <cstdlib>
#include <set>

#include "agent/common/system/fork.hpp"
#include "support/text.hpp"

namespace gpu_runner {
namespace {

class LocalInteractive final : public Interactive {
 public:
  LocalInteractive(Process process, Fd input, Fd output, Fd errors)
      : process_(std::move(process)),
        input_(std::move(input)),
        output_(std::move(output)),
        errors_(std::move(errors)) {
    stop_blocking(input_.get());
  }

  void write(std::string_view bytes, const StopCheck& should_stop) override {
    write_patiently(input_.get(), bytes, should_stop);
  }

  void close_input() override { input_.reset(); }

  void resize(Window window) override { set_size(output_, window); }

  // What the program left in the background may hold its output open, so silence ends it too.
  std::optional<int> follow(const Sink& sink, const StopCheck& should_stop) override {
    std::array<pollfd, 3> waits{
        {{output_.get(), POLLIN}, {errors_.get(), POLLIN}, {process_.exit_fd(), POLLIN}}};
    while (!should_stop()) {
      const bool exited = waits[2].fd < 0;
      if (::poll(waits.data(), waits.size(), exited ? 20 : 100) == 0 && exited) {
        return process_.wait();
      }
      pass_on(waits[0], Stream::output, sink);
      pass_on(waits[1], Stream::errors, sink);
      if (waits[2].revents != 0) waits[2].fd = -1;
    }
    return std::nullopt;
  }

  static void set_size(const Fd& terminal, Window window) {
    const winsize size{static_cast<unsigned short>(window.rows),
                       static_cast<unsigned short>(window.columns)};
    ::ioctl(terminal.get(), TIOCSWINSZ, &size);
  }

 private:
  static void pass_on(pollfd& wait, Stream stream, const Sink& sink) {
    if (wait.revents == 0) return;
    std::array<char, 64 * kib> block;
    const ssize_t count = ::read(wait.fd, block.data(), block.size());
    if (count > 0) {
      sink(stream, {block.data(), static_cast<std::size_t>(count)});
    } else if (count == 0 || errno != EAGAIN) {
      wait.fd = -1;
    }
  }

  Process process_;
  Fd input_;
  Fd output_;
  Fd errors_;
};

Result<std::unique_ptr<Interactive>> start_on_terminal(Command command, Window window) {
  TRY_ASSIGN(Fd master, open_file("/dev/ptmx", O_RDWR | O_NOCTTY));
  std::array<char, 64> name{};
  if (::unlockpt(master.get()) != 0 || ::ptsname_r(master.get(), name.data(), name.size()) != 0) {
    return fail_errno("cannot make a terminal");
  }
  LocalInteractive::set_size(master, window);
  TRY_ASSIGN(const Fd slave, open_file(name.data(), O_RDWR | O_NOCTTY));
  // It becomes the controlling terminal when the new session's leader opens it.
  command.arguments.insert(command.arguments.begin(),
                           {"/bin/sh", "-c", R"(exec "$@" <>"$0")", name.data()});
  TRY_ASSIGN(Process process, Process::start(command, {slave.get(), slave.get(), slave.get()}));
  Fd input(::fcntl(master.get(), F_DUPFD_CLOEXEC, 0));
  return std::make_unique<LocalInteractive>(std::move(process), std::move(input), std::move(master),
                                            Fd());
}

}  // namespace

Result<std::unique_ptr<Interactive>> start_interactive_program(Command command,
                                                               std::optional<Window> window) {
  if (window) return start_on_terminal(std::move(command), *window);
  TRY_ASSIGN(Pipe input, make_pipe());
  TRY_ASSIGN(Pipe output, make_pipe());
  TRY_ASSIGN(Pipe errors, make_pipe());
  TRY_ASSIGN(Process process,
             Process::start(command, {input.read.get(), output.write.get(), errors.write.get()}));
  return std::make_unique<LocalInteractive>(std::move(process), std::move(input.write),
                                            std::move(output.read), std::move(errors.read));
}

void kill_marked_processes(const std::string& mark) {
  std::set<pid_t> sessions;
  const auto is_marked = [&](const ProcessInfo& process) {
    if (contains(read_file(fmt::format("/proc/{}/environ", process.id)).value_or(""), mark)) {
      sessions.insert(process.session);
    }
    return sessions.contains(process.session);
  };
  // A process may fork between being found and being killed.
  constexpr int rounds = 20;
  for (int round = 0; round < rounds; ++round) {
    const auto found = find_processes(is_marked);
    if (found.empty()) return;
    for (const pid_t id : found) {
      ::kill(id, SIGKILL);
    }
    ::usleep(5000);
  }
}

bool write_patiently(int descriptor, std::string_view bytes, const StopCheck& should_stop) {
  while (!bytes.empty()) {
    const ssize_t count = ::write(descriptor, bytes.data(), bytes.size());
    if (count >= 0) {
      bytes.remove_prefix(static_cast<std::size_t>(count));
      continue;
    }
    if (errno != EAGAIN && errno != EINTR) return false;
    pollfd wait{descriptor, POLLOUT};
    const bool ready = ::poll(&wait, 1, 100) > 0;
    if (ready ? (wait.revents & POLLOUT) == 0 : should_stop()) return false;
  }
  return true;
}

void stop_blocking(int descriptor) {
  ::fcntl(descriptor, F_SETFL, ::fcntl(descriptor, F_GETFL) | O_NONBLOCK);
}

}  // namespace gpu_runner
