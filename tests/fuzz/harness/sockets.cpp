#include "tests/fuzz/harness/sockets.hpp"

#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <array>

#include "support/channel.hpp"
#include "support/text.hpp"
#include "tests/fuzz/harness/target.hpp"

namespace gpu_runner::fuzz {

Connection connection_with(std::string_view bytes, int type) {
  auto [client, server] = must(make_socket_pair(type | SOCK_NONBLOCK));
  must(write_all(client.get(), bytes));
  ::shutdown(client.get(), SHUT_WR);
  return {std::move(client), std::move(server)};
}

std::string received_by(const Connection& connection) {
  std::string all;
  std::array<char, 4096> block;
  for (;;) {
    const ssize_t count = ::read(connection.client.get(), block.data(), block.size());
    if (count <= 0) return all;
    all.append(block.data(), static_cast<std::size_t>(count));
  }
}

std::string http_request(std::string_view text) {
  if (contains(text, "\r\n")) return std::string(text);
  const std::string_view head = text.substr(0, text.find("\n\n"));
  const std::string_view body = text.substr(std::min(head.size() + 2, text.size()));
  const std::string_view first = head.substr(0, head.find('\n'));
  return fmt::format("{} HTTP/1.1{}\r\nContent-Length: {}\r\n\r\n{}", first,
                     replace_all(head.substr(first.size()), "\n", "\r\n"), body.size(), body);
}

}  // namespace gpu_runner::fuzz
