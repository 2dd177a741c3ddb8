// Connections within one thread, for code that reads from a socket.
#pragma once

#include <string>
#include <string_view>

#include "support/fd.hpp"

namespace gpu_runner::fuzz {

// Neither end blocks: a write that does not fit fails, as if the client had gone.
struct Connection {
  Fd client;
  Fd server;
};

// The client has sent `bytes` and will send no more. `type` is as for socketpair().
[[nodiscard]] Connection connection_with(std::string_view bytes, int type);

// All that has arrived at the client.
[[nodiscard]] std::string received_by(const Connection& connection);

// From "METHOD TARGET", header lines, an empty line and a body, so that mutations need not keep a
// length right. A text with a CRLF is taken as it is.
[[nodiscard]] std::string http_request(std::string_view text);

}  // namespace gpu_runner::fuzz
