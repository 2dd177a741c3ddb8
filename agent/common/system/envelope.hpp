// Messages between processes that each carry a descriptor.
#pragma once

#include <optional>
#include <string>
#include <utility>

#include "support/files.hpp"

namespace gpu_runner {

using SocketPair = std::pair<Fd, Fd>;

// `type` is as for socketpair(). Both close on exec.
[[nodiscard]] Result<SocketPair> make_socket_pair(int type);

// A longer text arrives cut off.
constexpr std::size_t longest_envelope = 64 * kib;

struct Envelope {
  std::string text;
  Fd attached;
};

[[nodiscard]] Result<> send_envelope(const Fd& socket, std::string text, const Fd& attached);

// Nothing once the other end is closed, or if a socket that does not block has none.
[[nodiscard]] std::optional<Envelope> receive_envelope(const Fd& socket);

}  // namespace gpu_runner
