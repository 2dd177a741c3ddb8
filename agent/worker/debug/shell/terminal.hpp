// A shell or command in the job, and the visitor who is connected to it, if any.
#pragma once

#include <atomic>
#include <mutex>
#include <thread>

#include "agent/worker/debug/shell/wire.hpp"
#include "agent/worker/job/interactive.hpp"

namespace gpu_runner::debug {

class Terminal {
 public:
  // Only an interactive shell outlives its visitor's connection.
  enum class Kind { piped, on_terminal, interactive };

  // `on_traffic` is called for whatever passes between the program and a visitor.
  Terminal(std::unique_ptr<Interactive> program, Kind kind, std::string owner,
           std::function<void()> on_traffic);
  Terminal(const Terminal&) = delete;
  Terminal& operator=(const Terminal&) = delete;
  ~Terminal() { end({}); }

  // Makes `socket` the first visitor's, and passes the output on from then on.
  void start(int socket);
  // Makes it the visitor's if the owner's connection has dropped, and repeats the last output.
  [[nodiscard]] bool resume(int socket, const std::string& who, Window window);
  // Passes the visitor's input on until the connection ends.
  void serve(int socket);

  // Shows a line of the runner's, if this is an interactive shell.
  void tell(std::string_view line);
  // Says `farewell` and sends the visitor away.
  void end(std::string_view farewell);

  [[nodiscard]] bool has_ended() const { return ended_; }
  [[nodiscard]] bool is_interactive() const { return kind_ == Kind::interactive; }

 private:
  void pass_output();
  void send(Frame::Kind kind, std::string_view bytes);

  std::unique_ptr<Interactive> program_;
  Kind kind_;
  std::string owner_;
  std::function<void()> on_traffic_;
  std::atomic<bool> stopping_ = false;
  std::atomic<bool> ended_ = false;
  const StopCheck is_stopping_ = [this] { return stopping_.load(); };

  std::recursive_timed_mutex mutex_;
  int visitor_ = -1;
  std::string recent_;
  std::string farewell_;
  std::jthread output_;
};

// For a terminal in raw mode.
[[nodiscard]] std::string with_carriage_returns(std::string_view text);

}  // namespace gpu_runner::debug
