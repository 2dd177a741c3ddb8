#include "agent/worker/container/api/exec.hpp"

#include <poll.h>
#include <unistd.h>

#include <algorithm>

namespace gpu_runner::container {
namespace {

// The stream's number, three zeros, and the length with its highest byte first.
constexpr std::size_t header_size = 8;

constexpr std::size_t longest_held = 64 * kib;

std::string_view take_prefix(std::string_view& bytes, std::size_t most) {
  const std::string_view prefix = bytes.substr(0, most);
  bytes.remove_prefix(prefix.size());
  return prefix;
}

}  // namespace

void Frames::feed(std::string_view bytes) {
  if (form_ == Form::raw) return take(bytes);
  while (!bytes.empty()) {
    if (remaining_ > 0) {
      const std::string_view content = take_prefix(bytes, remaining_);
      remaining_ -= content.size();
      take(content);
      continue;
    }
    header_ += take_prefix(bytes, header_size - header_.size());
    if (header_.size() < header_size) return;
    stream_ = header_[0] == 1 ? 0 : 1;
    for (const char byte : header_.substr(4)) {
      remaining_ = remaining_ << 8 | static_cast<unsigned char>(byte);
    }
    header_.clear();
  }
}

void Frames::finish() {
  for (auto& line : unfinished_) {
    if (!line.empty()) output_(std::exchange(line, {}) + '\n');
  }
}

void Frames::take(std::string_view bytes) {
  std::string& held = unfinished_[stream_];
  held += bytes;
  const std::size_t whole = held.find_last_of("\r\n") + 1;
  const std::size_t count = held.size() - whole > longest_held ? held.size() : whole;
  if (count > 0) output_(std::string_view(held).substr(0, count));
  held.erase(0, count);
}

Attachment::Attachment(HttpStream stream, LineSink output)
    : stream_(std::move(stream)), frames_(std::move(output)) {
  frames_.feed(stream_.take_unread());
}

Result<Attachment> Attachment::open(const Client& client, Call call, LineSink output) {
  call.headers = {{"Connection", "Upgrade"}, {"Upgrade", "tcp"}};
  TRY_ASSIGN(Answer answer, client.open(call));
  return Attachment(std::move(answer.stream), std::move(output));
}

bool Attachment::pass_output() {
  pollfd wait{ended_ ? -1 : stream_.fd(), POLLIN};
  if (::poll(&wait, 1, 50) <= 0) return !ended_;
  std::array<char, 64 * kib> block;
  const ssize_t count = TEMP_FAILURE_RETRY(::read(stream_.fd(), block.data(), block.size()));
  ended_ = count <= 0;
  if (ended_) {
    frames_.finish();
  } else {
    frames_.feed({block.data(), static_cast<std::size_t>(count)});
  }
  return !ended_;
}

using namespace std::chrono_literals;

Result<Exec> Exec::start(const Client& client, const std::string& container, const Command& command,
                         LineSink output, const std::string& user) {
  const Object body{{"AttachStdout", true},
                    {"AttachStderr", true},
                    {"Cmd", command.arguments},
                    {"Env", assignments(command.environment)},
                    {"WorkingDir", command.folder.string()},
                    {"User", user}};
  TRY_ASSIGN(const Value made, client.post(fmt::format("/containers/{}/exec", container), body));
  const std::string& id = made["Id"].string();
  const Call call{"POST", fmt::format("/exec/{}/start", id),
                  Object{{"Detach", false}, {"Tty", false}}};
  TRY_ASSIGN(Attachment attachment, Attachment::open(client, call, std::move(output)));
  return Exec(id, std::move(attachment));
}

Result<std::optional<int>> Exec::status(const Client& client) const {
  TRY_ASSIGN(const Value state, client.get(fmt::format("/exec/{}/json", id_)));
  if (state["Running"].boolean()) return std::nullopt;
  if (!state["ExitCode"].is_number()) return fail("The engine did not start the program");
  return static_cast<int>(state["ExitCode"].integer());
}

Result<int> Exec::finish(const Client& client) {
  while (pass_output()) {
    if (client.should_stop()) return fail("the wait for the program was stopped");
  }
  // The engine may note the end a moment later, and a program may close its output early.
  for (auto pause = 1ms;; pause = std::min(2 * pause, 250ms)) {
    TRY_ASSIGN(const auto ended, status(client));
    if (ended) return *ended;
    TRY(client.pause(pause));
  }
}

Result<ProgramOutput> ask_container(const Client& client, const std::string& container,
                                    std::vector<std::string> arguments, const std::string& user) {
  ProgramOutput output;
  const auto keep = [&](std::string_view bytes) {
    if (output.out.size() < 64 * kib) output.out += bytes;
  };
  TRY_ASSIGN(Exec exec, Exec::start(client, container, {std::move(arguments)}, keep, user));
  TRY_ASSIGN(output.status, exec.finish(client));
  return output;
}

std::vector<std::string> assignments(const Environment& environment) {
  std::vector<std::string> all;
  for (const auto& [name, value] : environment) {
    all.push_back(fmt::format("{}={}", name, value));
  }
  return all;
}

}  // namespace gpu_runner::container
