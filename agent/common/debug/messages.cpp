#include "agent/common/debug/messages.hpp"

#include <fcntl.h>
#include <sys/socket.h>
#include <sys/un.h>

#include "agent/common/system/envelope.hpp"
#include "protocol/value/json.hpp"

namespace gpu_runner::debug {
namespace {

using SocketCall = int (*)(int, const sockaddr*, socklen_t);

Result<Fd> socket_at(const fs::path& path, SocketCall call) {
  TRY_ASSIGN(const Fd folder, open_file(path.parent_path(), O_PATH | O_DIRECTORY));
  sockaddr_un address{.sun_family = AF_UNIX};
  fmt::format("/proc/self/fd/{}/{}", folder.get(), path.filename().string())
      .copy(address.sun_path, sizeof address.sun_path - 1);
  Fd socket(::socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0));
  if (!socket || call(socket.get(), reinterpret_cast<sockaddr*>(&address), sizeof address) != 0) {
    return fail_errno("cannot use the socket {}", path.string());
  }
  return socket;
}

}  // namespace

Result<> send_message(const Fd& socket, const Object& body, const Fd& attached) {
  const std::string text = to_json(body);
  if (attached) return send_envelope(socket, text, attached);
  if (::send(socket.get(), text.data(), text.size(), MSG_NOSIGNAL) >= 0) return {};
  return fail_errno("cannot pass a message on");
}

std::optional<Message> receive_message(const Fd& socket) {
  auto envelope = receive_envelope(socket);
  if (!envelope) return std::nullopt;
  return Message{parse_json(envelope->text).value_or(Value()), std::move(envelope->attached)};
}

Result<Fd> listen_at(const fs::path& path) {
  TRY_ASSIGN(Fd socket, socket_at(path, ::bind));
  if (::listen(socket.get(), SOMAXCONN) == 0) return socket;
  return fail_errno("cannot listen at {}", path.string());
}

Result<Fd> connect_at(const fs::path& path) {
  return socket_at(path, ::connect);
}

}  // namespace gpu_runner::debug
