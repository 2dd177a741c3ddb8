#include "agent/supervisor/debug/port.hpp"

#include <arpa/inet.h>
#include <ifaddrs.h>
#include <net/if.h>
#include <netdb.h>
#include <netinet/tcp.h>

#include <algorithm>
#include <array>
#include <memory>
#include <numeric>
#include <random>

namespace gpu_runner::debug {
namespace {

std::string first_address() {
  ifaddrs* list = nullptr;
  if (::getifaddrs(&list) != 0) list = nullptr;
  const std::unique_ptr<ifaddrs, void (*)(ifaddrs*)> owner(list, ::freeifaddrs);
  for (const ifaddrs* each = list; each != nullptr; each = each->ifa_next) {
    const bool usable = (each->ifa_flags & (IFF_RUNNING | IFF_LOOPBACK)) == IFF_RUNNING;
    if (!usable || each->ifa_addr == nullptr || each->ifa_addr->sa_family != AF_INET) continue;
    std::array<char, INET_ADDRSTRLEN> text{};
    const auto* address = reinterpret_cast<const sockaddr_in*>(each->ifa_addr);
    return ::inet_ntop(AF_INET, &address->sin_addr, text.data(), text.size());
  }
  return "127.0.0.1";
}

// Empty if the port is taken.
Result<Fd> listen_on(const std::string& address, int port) {
  const addrinfo hints{.ai_flags = AI_NUMERICHOST | AI_NUMERICSERV, .ai_socktype = SOCK_STREAM};
  addrinfo* found = nullptr;
  if (::getaddrinfo(address.c_str(), std::to_string(port).c_str(), &hints, &found) != 0) {
    return fail("debug.address is '{}', which is no IP address", address);
  }
  const std::unique_ptr<addrinfo, void (*)(addrinfo*)> owner(found, ::freeaddrinfo);
  Fd socket(::socket(found->ai_family, SOCK_STREAM | SOCK_CLOEXEC, 0));
  const int on = 1;
  ::setsockopt(socket.get(), SOL_SOCKET, SO_REUSEADDR, &on, sizeof on);
  ::setsockopt(socket.get(), IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
  if (::bind(socket.get(), found->ai_addr, found->ai_addrlen) == 0 &&
      ::listen(socket.get(), SOMAXCONN) == 0) {
    return socket;
  }
  if (errno == EADDRINUSE) return Fd();
  return fail_errno("cannot listen on {} (debug.address)", address);
}

}  // namespace

std::vector<int> shuffled_ports(const DebugSettings& spec) {
  std::vector<int> ports(std::max(0, spec.last_port - spec.first_port + 1));
  std::iota(ports.begin(), ports.end(), spec.first_port);
  std::ranges::shuffle(ports, std::mt19937(std::random_device()()));
  return ports;
}

Result<Port> open_port(const DebugSettings& spec) {
  const std::string address = spec.address.empty() ? "0.0.0.0" : spec.address;
  std::string host = spec.host;
  if (host.empty()) host = address == "0.0.0.0" || address == "::" ? first_address() : address;
  for (const int number : shuffled_ports(spec)) {
    TRY_ASSIGN(Fd listener, listen_on(address, number));
    if (listener) return Port{std::move(listener), host, number};
  }
  return fail("no port from {} to {} is free; widen debug.first_port and debug.last_port",
              spec.first_port, spec.last_port);
}

}  // namespace gpu_runner::debug
