#include "protocol/value/messages.hpp"

#include <sys/socket.h>

#include <utility>

#include "protocol/value/json.hpp"
#include "support/channel.hpp"

namespace gpu_runner {

Result<> send_message(const Fd& socket, std::string_view peer, const Value& body,
                      const Fd& attached) {
  // A packet must fit into the sender's buffer.
  constexpr int room = 4 * mib;
  ::setsockopt(socket.get(), SOL_SOCKET, SO_SNDBUF, &room, sizeof room);
  return send_packet(socket, peer, to_json(body), attached);
}

std::optional<Message> receive_message(const Fd& socket) {
  const ssize_t size = ::recv(socket.get(), nullptr, 0, MSG_PEEK | MSG_TRUNC);
  auto packet = size > 0 ? receive_packet(socket, static_cast<std::size_t>(size)) : std::nullopt;
  if (!packet) return std::nullopt;
  auto body = parse_json(packet->text);
  if (!body) return std::nullopt;
  return Message{std::move(*body), std::move(packet->attached)};
}

}  // namespace gpu_runner
