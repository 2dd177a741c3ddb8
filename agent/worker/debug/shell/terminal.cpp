#include "agent/worker/debug/shell/terminal.hpp"

#include <sys/socket.h>

#include <csignal>

#include "protocol/value/json.hpp"
#include "support/text.hpp"

namespace gpu_runner::debug {
namespace {

constexpr std::size_t longest_repeat = 16 * kib;
// For the mutex. Whoever holds it for longer is writing to a visitor who takes nothing.
constexpr auto longest_wait = std::chrono::milliseconds(500);

}  // namespace

Terminal::Terminal(std::unique_ptr<Interactive> program, Kind kind, std::string owner,
                   std::function<void()> on_traffic)
    : program_(std::move(program)),
      kind_(kind),
      owner_(std::move(owner)),
      on_traffic_(std::move(on_traffic)) {}

void Terminal::start(int socket) {
  visitor_ = socket;
  output_ = std::jthread([this] { pass_output(); });
}

bool Terminal::resume(int socket, const std::string& who, Window window) {
  if (!is_interactive() || who != owner_) return false;
  const std::unique_lock held(mutex_, longest_wait);
  if (!held || visitor_ >= 0 || stopping_ || ended_) return false;
  visitor_ = socket;
  tell("Resuming your shell.");
  send(Frame::Kind::output, recent_);
  program_->resize(window);
  return true;
}

void Terminal::serve(int socket) {
  const StopCheck is_over = [this] { return stopping_ || ended_; };
  while (const auto frame = receive_frame(socket)) {
    on_traffic_();
    if (frame->kind == Frame::Kind::resize) {
      const Value size = parse_json(frame->bytes).value_or(Value());
      program_->resize(
          {static_cast<int>(size["rows"].integer()), static_cast<int>(size["columns"].integer())});
    } else if (!frame->bytes.empty()) {
      program_->write(frame->bytes, is_over);
    } else if (kind_ == Kind::piped) {
      program_->close_input();
    }
  }
  if (!is_interactive()) stopping_ = true;
  const std::lock_guard held(mutex_);
  visitor_ = -1;
}

void Terminal::tell(std::string_view line) {
  const std::unique_lock held(mutex_, longest_wait);
  if (!held || !is_interactive() || visitor_ < 0) return;
  // A visitor who takes nothing must not hold up the session's clock, nor get half a frame.
  const std::string text = with_carriage_returns(fmt::format("\ngpu-runner: {}\n", line));
  if (!send_frame(visitor_, Frame::Kind::output, text, [] { return true; })) {
    ::shutdown(visitor_, SHUT_RDWR);
  }
}

void Terminal::end(std::string_view farewell) {
  if (!output_.joinable()) return;
  if (!stopping_) farewell_ = farewell;
  stopping_ = true;
  output_.join();
}

void Terminal::pass_output() {
  const auto take = [this](Interactive::Stream stream, std::string_view bytes) {
    const std::lock_guard held(mutex_);
    if (is_interactive()) {
      recent_.append(bytes);
      recent_.erase(0, recent_.size() - std::min(recent_.size(), longest_repeat));
    }
    if (visitor_ >= 0) on_traffic_();
    send(stream == Interactive::Stream::output ? Frame::Kind::output : Frame::Kind::errors, bytes);
  };
  const auto status = program_->follow(take, is_stopping_);
  const std::lock_guard held(mutex_);
  if (!status && !farewell_.empty()) {
    const std::string text = fmt::format("\ngpu-runner: {}\n", farewell_);
    send(Frame::Kind::errors, kind_ == Kind::piped ? text : with_carriage_returns(text));
  }
  send(Frame::Kind::exit, std::to_string(status.value_or(is_interactive() ? 0 : 128 + SIGHUP)));
  if (visitor_ >= 0) ::shutdown(visitor_, SHUT_RDWR);
  ended_ = true;
}

void Terminal::send(Frame::Kind kind, std::string_view bytes) {
  if (visitor_ >= 0 && !send_frame(visitor_, kind, bytes, is_stopping_)) {
    ::shutdown(visitor_, SHUT_RDWR);
  }
}

std::string with_carriage_returns(std::string_view text) {
  return replace_all(text, "\n", "\r\n");
}

}  // namespace gpu_runner::debug
