#include "agent/worker/container/api/frames.hpp"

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

}  // namespace gpu_runner::container
