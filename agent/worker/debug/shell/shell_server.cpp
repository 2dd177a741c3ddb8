#include "agent/worker/debug/shell/shell_server.hpp"

#include <algorithm>

#include "agent/worker/debug/shell/client.hpp"
#include "protocol/value/json.hpp"
#include "support/crypto.hpp"

namespace gpu_runner::debug {
namespace {

using namespace std::chrono_literals;

std::optional<Window> window_of(const Value& hello) {
  if (!hello["term"].is_string()) return std::nullopt;
  return Window{static_cast<int>(hello["rows"].integer()),
                static_cast<int>(hello["columns"].integer())};
}

Terminal::Kind kind_of(const Value& hello) {
  if (!window_of(hello)) return Terminal::Kind::piped;
  return hello["command"].string().empty() ? Terminal::Kind::interactive
                                           : Terminal::Kind::on_terminal;
}

void say(const Fd& socket, Frame::Kind kind, std::string_view bytes) {
  send_frame(socket.get(), kind, bytes, [] { return true; });
}

}  // namespace

ShellServer::ShellServer(const JobFacts& facts, Place& sandbox, Hooks hooks)
    : facts_(facts),
      sandbox_(sandbox),
      hooks_(std::move(hooks)),
      context_{&sandbox, sandbox.environment(), facts.paths().workspace()} {}

Result<fs::path> ShellServer::folder() {
  const std::lock_guard held(mutex_);
  if (inbox_ && path_exists(folder_ / "requests")) return folder_;
  folder_ = facts_.paths().work() / "_debug" / random_hex(4);
  TRY_ASSIGN(inbox_, Inbox::open(folder_, hooks_.take_order));
  return folder_;
}

void ShellServer::set_context(ShellContext context) {
  const std::lock_guard held(context_mutex_);
  context_ = std::move(context);
}

ShellContext ShellServer::context() const {
  const std::lock_guard held(context_mutex_);
  return context_;
}

void ShellServer::receive(const Fd& socket) {
  stop_blocking(socket.get());
  const auto first = receive_frame(socket.get());
  if (!first || first->kind != Frame::Kind::hello) return;
  const Value hello = parse_json(first->bytes).value_or(Value());
  ++visitors_;
  ++visits_;
  note_traffic();
  if (const auto terminal = seat(socket, hello)) {
    (*terminal)->serve(socket.get());
  } else {
    const std::string text = fmt::format("gpu-runner: {}\n", terminal.error().message);
    say(socket, Frame::Kind::errors, window_of(hello) ? with_carriage_returns(text) : text);
    say(socket, Frame::Kind::exit, "1");
  }
  --visitors_;
}

Result<std::shared_ptr<Terminal>> ShellServer::seat(const Fd& socket, const Value& hello) {
  const std::string& who = hello["who"].string();
  const Terminal::Kind kind = kind_of(hello);
  if (hello["command"].string().empty()) {
    const std::string banner = hooks_.banner() + "\n\n";
    say(socket, Frame::Kind::errors, window_of(hello) ? with_carriage_returns(banner) : banner);
  }
  const std::lock_guard held(mutex_);
  if (closed_) return fail("the job has ended");
  terminals_.remove_if([](const auto& terminal) { return terminal->has_ended(); });
  for (const auto& terminal : terminals_) {
    const bool resumed = kind == Terminal::Kind::interactive &&
                         terminal->resume(socket.get(), who, window_of(hello).value_or(Window()));
    if (resumed) return terminal;
  }
  TRY_ASSIGN(const fs::path own, folder());
  TRY_ASSIGN(auto program, start(hello, own / "bin"));
  terminals_.push_back(
      std::make_shared<Terminal>(std::move(program), kind, who, [this] { note_traffic(); }));
  terminals_.back()->start(socket.get());
  return terminals_.back();
}

Result<std::unique_ptr<Interactive>> ShellServer::start(const Value& hello, const fs::path& tools) {
  if (mark_.empty()) mark_ = random_hex(12);
  ShellContext here = context();
  here.environment["GPU_RUNNER_DEBUG"] = mark_;
  if (hello["term"].is_string()) here.environment["TERM"] = hello["term"].string();
  std::optional<Command> command = shell_command(here, hello["command"].string(), tools);
  if (hello["command"].string() == sftp_command) command = sftp_server_command(here);
  if (!command && here.place != &sandbox_) {
    // The sandbox has the container's workspace too.
    here.place = &sandbox_;
    command = sftp_server_command(here);
  }
  if (!command) return fail("sftp-server is not installed on the node; `scp -O` does without it");
  places_.insert(here.place);
  return here.place->start_interactive(*command, window_of(hello));
}

std::list<std::shared_ptr<Terminal>> ShellServer::terminals() const {
  const std::lock_guard held(mutex_);
  return terminals_;
}

void ShellServer::tell_all(std::string_view line) {
  for (const auto& terminal : terminals()) {
    terminal->tell(line);
  }
}

void ShellServer::dismiss_all(std::string_view farewell) {
  // For `gpu-runner` in a terminal to print its answer.
  if (visitors_ > 0) std::this_thread::sleep_for(300ms);
  // `ssh HOST gpu-runner continue` must get its exit status.
  const auto is_busy = [](const auto& each) {
    return !each->is_interactive() && !each->has_ended();
  };
  for (const auto end = Clock::now() + 3s;
       Clock::now() < end && std::ranges::any_of(terminals(), is_busy);) {
    std::this_thread::sleep_for(20ms);
  }
  const std::lock_guard held(mutex_);
  for (const auto& terminal : terminals_) {
    terminal->end(farewell);
  }
  for (Place* place : std::exchange(places_, {})) {
    place->kill_marked(mark_);
  }
  terminals_.clear();
}

void ShellServer::close(std::string_view farewell) {
  {
    const std::lock_guard held(mutex_);
    closed_ = true;
  }
  dismiss_all(farewell);
}

}  // namespace gpu_runner::debug
