#include "support/sockets.hpp"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/socket.h>

namespace gpu_runner {
namespace {

sockaddr_in loopback_address(int port) {
  return {.sin_family = AF_INET,
          .sin_port = htons(static_cast<std::uint16_t>(port)),
          .sin_addr = {htonl(INADDR_LOOPBACK)}};
}

// Without TCP_NODELAY a head and a body that are written apart wait 40 ms for each other. Accepted
// connections inherit it.
Fd make_socket() {
  Fd socket(::socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0));
  const int on = 1;
  if (socket) ::setsockopt(socket.get(), IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
  return socket;
}

}  // namespace

Result<LoopbackListener> listen_on_loopback(int port) {
  Fd socket = make_socket();
  sockaddr_in address = loopback_address(port);
  auto* generic = reinterpret_cast<sockaddr*>(&address);
  socklen_t size = sizeof address;
  // A chosen port may have served connections a moment ago.
  const int reuse = port != 0 ? 1 : 0;
  ::setsockopt(socket.get(), SOL_SOCKET, SO_REUSEADDR, &reuse, sizeof reuse);
  if (!socket || ::bind(socket.get(), generic, size) != 0 ||
      ::listen(socket.get(), SOMAXCONN) != 0 || ::getsockname(socket.get(), generic, &size) != 0) {
    return fail_errno("cannot listen on 127.0.0.1:{}", port);
  }
  return LoopbackListener{std::move(socket), ntohs(address.sin_port)};
}

Result<Fd> connect_to_loopback(int port) {
  Fd socket = make_socket();
  const sockaddr_in address = loopback_address(port);
  if (!socket ||
      ::connect(socket.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address) != 0) {
    return fail_errno("cannot connect to 127.0.0.1:{}", port);
  }
  return socket;
}

}  // namespace gpu_runner
