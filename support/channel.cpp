#include "support/channel.hpp"

#include <fcntl.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>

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

sockaddr_un address_through(const Fd& file, const std::string& rest) {
  sockaddr_un address{.sun_family = AF_UNIX};
  fmt::format("/proc/self/fd/{}{}", file.get(), rest)
      .copy(address.sun_path, sizeof address.sun_path - 1);
  return address;
}

}  // namespace

Result<Fd> listen_at(const fs::path& path, Callers callers, int type) {
  TRY_ASSIGN(const Fd folder, open_file(path.parent_path(), O_PATH | O_DIRECTORY));
  const sockaddr_un address = address_through(folder, "/" + path.filename().string());
  Fd listener(::socket(AF_UNIX, type | SOCK_CLOEXEC, 0));
  // Nobody can connect before listen(), so the mode is set in time.
  if (::bind(listener.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address) != 0 ||
      ::chmod(address.sun_path, callers == Callers::anybody ? 0666 : 0600) != 0 ||
      ::listen(listener.get(), SOMAXCONN) != 0) {
    return fail_errno("cannot listen on {}", path.string());
  }
  return listener;
}

Result<Fd> connect_at(const fs::path& path, int type) {
  TRY_ASSIGN(const Fd file, open_file(path, O_PATH));
  const sockaddr_un address = address_through(file, "");
  Fd socket(::socket(AF_UNIX, type | SOCK_CLOEXEC, 0));
  if (::connect(socket.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address) != 0) {
    return fail_errno("cannot connect to {}", path.string());
  }
  return socket;
}

Result<SocketPair> make_socket_pair(int type) {
  std::array<int, 2> ends{};
  if (::socketpair(AF_UNIX, type | SOCK_CLOEXEC, 0, ends.data()) != 0) {
    return fail_errno("cannot make a socket");
  }
  return SocketPair(Fd(ends[0]), Fd(ends[1]));
}

Result<> send_packet(const Fd& socket, std::string_view peer, std::string text,
                     const Fd& attached) {
  SocketMessage message(text);
  message.attach(attached.get());
  if (::sendmsg(socket.get(), message.header(), MSG_NOSIGNAL) >= 0) return {};
  return fail_errno("cannot reach {}", peer);
}

std::optional<Packet> receive_packet(const Fd& socket, std::size_t longest) {
  std::string text(longest, '\0');
  SocketMessage message(text);
  const ssize_t size = ::recvmsg(socket.get(), message.header(), MSG_CMSG_CLOEXEC);
  if (size <= 0) return std::nullopt;
  text.resize(static_cast<std::size_t>(size));
  return Packet{std::move(text), message.attached()};
}

}  // namespace gpu_runner
