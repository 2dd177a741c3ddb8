// Unix sockets between our own processes, and packets on them that may carry a descriptor.
// protocol/value/messages.hpp puts JSON into such packets.
#pragma once

#include <sys/socket.h>

#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include "support/files.hpp"

namespace gpu_runner {

using SocketPair = std::pair<Fd, Fd>;

enum class Callers { owner, anybody };

// `type` is as for socket(), and all of them close on exec. A path may be longer than a socket's
// address.
[[nodiscard]] Result<SocketPair> make_socket_pair(int type);
[[nodiscard]] Result<Fd> listen_at(const fs::path& path, Callers callers = Callers::owner,
                                   int type = SOCK_STREAM);
[[nodiscard]] Result<Fd> connect_at(const fs::path& path, int type = SOCK_STREAM);

constexpr std::size_t longest_packet = 64 * kib;

struct Packet {
  std::string text;
  Fd attached;
};

// `peer` names the other end in the error, as in "the GPU monitor".
[[nodiscard]] Result<> send_packet(const Fd& socket, std::string_view peer, std::string text,
                                   const Fd& attached = {});

// Nothing once the other end is closed, or if a socket that does not block has none. A longer text
// arrives cut off.
[[nodiscard]] std::optional<Packet> receive_packet(const Fd& socket,
                                                   std::size_t longest = longest_packet);

}  // namespace gpu_runner
