#include "agent/store/client.hpp"

#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

#include <array>
#include <cstring>

#include "protocol/value/json.hpp"

namespace gpu_runner {
namespace {

constexpr std::size_t longest_request = 64 * kib;

// A message with room for one descriptor.
class Envelope {
 public:
  explicit Envelope(std::string& text) : data_{text.data(), text.size()} {
    header_.msg_iov = &data_;
    header_.msg_iovlen = 1;
    header_.msg_control = control_.data();
    header_.msg_controllen = CMSG_LEN(sizeof(int));
  }
  Envelope(const Envelope&) = delete;
  Envelope& operator=(const Envelope&) = delete;

  msghdr* header() { return &header_; }

  void attach(int descriptor) {
    cmsghdr* part = CMSG_FIRSTHDR(&header_);
    part->cmsg_len = CMSG_LEN(sizeof descriptor);
    part->cmsg_level = SOL_SOCKET;
    part->cmsg_type = SCM_RIGHTS;
    std::memcpy(CMSG_DATA(part), &descriptor, sizeof descriptor);
  }

  Fd attached() {
    int descriptor = -1;
    cmsghdr* part = CMSG_FIRSTHDR(&header_);
    if (part != nullptr && part->cmsg_type == SCM_RIGHTS) {
      std::memcpy(&descriptor, CMSG_DATA(part), sizeof descriptor);
    }
    return Fd(descriptor);
  }

 private:
  iovec data_;
  alignas(cmsghdr) std::array<char, CMSG_SPACE(sizeof(int))> control_{};
  msghdr header_{};
};

Result<StoreChannel> socket_pair(int type) {
  std::array<int, 2> ends{};
  if (::socketpair(AF_UNIX, type | SOCK_CLOEXEC, 0, ends.data()) != 0) {
    return fail_errno("cannot make a socket");
  }
  return StoreChannel{Fd(ends[0]), Fd(ends[1])};
}

// Gives the socket on which the answer will come.
Result<Fd> send_request(const Fd& channel, const StoreRequest& request) {
  TRY_ASSIGN(StoreChannel answer, socket_pair(SOCK_STREAM));
  std::string text = to_json(Object{{"kind", static_cast<int>(request.kind)},
                                    {"url", request.url},
                                    {"ref", request.ref},
                                    {"commit", request.commit},
                                    {"token", request.token},
                                    {"path", request.path}});
  Envelope envelope(text);
  envelope.attach(answer.keeper_end.get());
  if (::sendmsg(channel.get(), envelope.header(), MSG_NOSIGNAL) < 0) {
    return fail_errno("cannot reach the node's store");
  }
  return std::move(answer.job_end);
}

Result<Value> next_message(const Fd& socket, std::string& buffer, const StopCheck& should_stop) {
  for (;;) {
    if (const auto end = buffer.find('\n'); end != std::string::npos) {
      auto message = parse_json(std::string_view(buffer).substr(0, end), KeyCase::exact);
      buffer.erase(0, end + 1);
      return message;
    }
    if (should_stop && should_stop()) return fail("The download was stopped.");
    pollfd wait{socket.get(), POLLIN};
    if (::poll(&wait, 1, 100) <= 0) continue;
    std::array<char, 65536> block;
    const ssize_t count = ::read(socket.get(), block.data(), block.size());
    if (count <= 0) return fail("the node's store gave no answer");
    buffer.append(block.data(), static_cast<std::size_t>(count));
  }
}

}  // namespace

Result<StoreChannel> make_store_channel() {
  return socket_pair(SOCK_SEQPACKET);
}

Result<StoreItem> StoreClient::fetch(const StoreRequest& request, const Progress& progress,
                                     const StopCheck& should_stop) {
  TRY_ASSIGN(const Fd socket, send_request(channel_, request));
  std::string buffer;
  Value details;
  for (;;) {
    TRY_ASSIGN(const Value message, next_message(socket, buffer, should_stop));
    if (message["error"].is_string()) return fail("{}", message["error"].string());
    if (message["folder"].is_string()) return StoreItem{message["folder"].string(), details};
    if (!message["progress"].is_string()) {
      details = message["details"];
    } else if (progress) {
      progress(message["progress"].string());
    }
  }
}

std::optional<ReceivedRequest> receive_store_request(const Fd& channel) {
  std::string text(longest_request, '\0');
  Envelope envelope(text);
  const ssize_t size = ::recvmsg(channel.get(), envelope.header(), MSG_CMSG_CLOEXEC);
  if (size <= 0) return std::nullopt;
  text.resize(static_cast<std::size_t>(size));
  return ReceivedRequest{std::move(text), envelope.attached()};
}

Result<StoreRequest> decode_store_request(std::string_view text) {
  const Value request = parse_json(text).value_or(Value());
  const auto kind = request["kind"].integer();
  if (!request.is_object() || kind < 0 || kind > static_cast<int>(StoreRequest::Kind::node)) {
    return fail("the request to the store is malformed, or over {} bytes", longest_request);
  }
  return StoreRequest{.kind = static_cast<StoreRequest::Kind>(kind),
                      .url = request["url"].string(),
                      .ref = request["ref"].string(),
                      .commit = request["commit"].string(),
                      .token = request["token"].string(),
                      .path = request["path"].string()};
}

}  // namespace gpu_runner
