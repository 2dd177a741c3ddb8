#include "agent/common/debug/messages.hpp"

#include <fcntl.h>
#include <sys/socket.h>

#include "agent/common/system/envelope.hpp"
#include "protocol/value/json.hpp"

namespace gpu_runner::debug {

Result<> send_message(const Fd& socket, const Object& body, const Fd& attached) {
  const auto sent = send_envelope(socket, to_json(body), attached);
  return sent ? sent : fail_errno("cannot pass a message on");
}

std::optional<Message> receive_message(const Fd& socket) {
  auto envelope = receive_envelope(socket);
  if (!envelope) return std::nullopt;
  return Message{parse_json(envelope->text).value_or(Value()), std::move(envelope->attached)};
}

}  // namespace gpu_runner::debug
