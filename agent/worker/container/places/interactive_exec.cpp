#include "agent/worker/container/places/interactive_exec.hpp"

#include <sys/socket.h>
#include <unistd.h>

#include <array>
#include <thread>

#include "agent/worker/container/api/exec.hpp"

namespace gpu_runner::container {
namespace {

using namespace std::chrono_literals;

// The stream's number, three zeros, and the length with its highest byte first.
constexpr std::size_t header_size = 8;

class InteractiveExec final : public Interactive {
 public:
  InteractiveExec(fs::path socket, std::string id, HttpStream stream, std::optional<Window> window)
      : socket_(std::move(socket)),
        id_(std::move(id)),
        stream_(std::move(stream)),
        framed_(!window),
        unread_(stream_.take_unread()) {
    stop_blocking(stream_.fd());
    if (window) resize(*window);
  }

  void write(std::string_view bytes, const StopCheck& should_stop) override {
    write_patiently(stream_.fd(), bytes, should_stop);
  }

  void close_input() override { ::shutdown(stream_.fd(), SHUT_WR); }

  void resize(Window window) override {
    std::ignore = Client::brief(socket_).post(
        fmt::format("/exec/{}/resize?h={}&w={}", id_, window.rows, window.columns));
  }

  std::optional<int> follow(const Sink& sink, const StopCheck& should_stop) override {
    std::array<char, 64 * kib> block;
    while (!should_stop()) {
      pass_on(sink);
      if (!is_readable(stream_.fd(), 100)) continue;
      const ssize_t count = ::read(stream_.fd(), block.data(), block.size());
      if (count > 0) {
        unread_.append(block.data(), static_cast<std::size_t>(count));
      } else if (count == 0 || errno != EAGAIN) {
        return status(should_stop);
      }
    }
    return std::nullopt;
  }

 private:
  // Unlike a step's output, this is passed on as it comes and not by the line.
  void pass_on(const Sink& sink) {
    if (!framed_ && !unread_.empty()) sink(Stream::output, std::exchange(unread_, {}));
    while (unread_.size() >= header_size) {
      std::size_t size = 0;
      for (const char byte : unread_.substr(4, 4)) {
        size = size << 8 | static_cast<unsigned char>(byte);
      }
      if (unread_.size() < header_size + size) return;
      sink(unread_[0] == 1 ? Stream::output : Stream::errors,
           std::string_view(unread_).substr(header_size, size));
      unread_.erase(0, header_size + size);
    }
  }

  // The engine may note the end a moment later.
  [[nodiscard]] std::optional<int> status(const StopCheck& should_stop) const {
    while (!should_stop()) {
      const auto state = Client::brief(socket_).get(fmt::format("/exec/{}/json", id_));
      if (!state) return EXIT_FAILURE;
      if (!(*state)["Running"].boolean()) return static_cast<int>((*state)["ExitCode"].integer());
      std::this_thread::sleep_for(50ms);
    }
    return std::nullopt;
  }

  fs::path socket_;
  std::string id_;
  HttpStream stream_;
  bool framed_;
  std::string unread_;
};

}  // namespace

Result<std::unique_ptr<Interactive>> start_interactive_exec(const fs::path& socket,
                                                            const std::string& container,
                                                            const Command& command,
                                                            std::optional<Window> window) {
  const Client client = Client::brief(socket);
  const Object body{{"AttachStdin", true},
                    {"AttachStdout", true},
                    {"AttachStderr", true},
                    {"Tty", window.has_value()},
                    {"Cmd", command.arguments},
                    {"Env", assignments(command.environment)},
                    {"WorkingDir", command.folder.string()}};
  TRY_ASSIGN(const Value made, client.post(fmt::format("/containers/{}/exec", container), body));
  const std::string& id = made["Id"].string();
  const Call start{"POST",
                   fmt::format("/exec/{}/start", id),
                   Object{{"Detach", false}, {"Tty", window.has_value()}},
                   {{"Connection", "Upgrade"}, {"Upgrade", "tcp"}}};
  TRY_ASSIGN(Answer answer, client.open(start));
  return std::make_unique<InteractiveExec>(socket, id, std::move(answer.stream), window);
}

}  // namespace gpu_runner::container
