#include "agent/common/system/envelope.hpp"

#include <sys/socket.h>

#include <array>
#include <cstring>

namespace gpu_runner {
namespace {

// A message with room for one descriptor.
class SocketMessage {
 public:
  explicit SocketMessage(std::string& text) : data_{text.data(), text.size()} {
    header_.msg_iov = &data_;
    header_.msg_iovlen = 1;
    header_.msg_control = control_.data();
    header_.msg_controllen = CMSG_LEN(sizeof(int));
  }
  SocketMessage(const SocketMessage&) = delete;
  SocketMessage& operator=(const SocketMessage&) = delete;

  msghdr* header() { return &header_; }

  void attach(int descriptor) {
    if (descriptor < 0) {
      header_.msg_controllen = 0;
      return;
    }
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

}  // namespace

Result<SocketPair> make_socket_pair(int type) {
  std::array<int, 2> ends{};
  if (::socketpair(AF_UNIX, type | SOCK_CLOEXEC, 0, ends.data()) != 0) {
    return fail_errno("cannot make a socket");
  }
  return SocketPair(Fd(ends[0]), Fd(ends[1]));
}

Result<> send_envelope(const Fd& socket, std::string text, const Fd& attached) {
  SocketMessage message(text);
  message.attach(attached.get());
  if (::sendmsg(socket.get(), message.header(), MSG_NOSIGNAL) >= 0) return {};
  return fail_errno("cannot reach the node's store");
}

std::optional<Envelope> receive_envelope(const Fd& socket) {
  std::string text(longest_envelope, '\0');
  SocketMessage message(text);
  const ssize_t size = ::recvmsg(socket.get(), message.header(), MSG_CMSG_CLOEXEC);
  if (size <= 0) return std::nullopt;
  text.resize(static_cast<std::size_t>(size));
  return Envelope{std::move(text), message.attached()};
}

}  // namespace gpu_runner
