#include "agent/worker/ports/ports.hpp"

#include <fcntl.h>
#include <netinet/in.h>
#include <poll.h>
#include <sched.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <deque>
#include <thread>
#include <vector>

#include "agent/common/system/connections.hpp"
#include "agent/common/system/fork.hpp"
#include "protocol/http/stream.hpp"

namespace gpu_runner {
namespace {

Fd copy_of(const Fd& descriptor) {
  return Fd(::fcntl(descriptor.get(), F_DUPFD_CLOEXEC, 0));
}

// Each sender gets a socket of its own, by which the answers to it are known.
void relay_datagrams(const Fd& listener, const Fd& owner, int port) {
  constexpr std::size_t most_senders = 256;
  struct Sender {
    sockaddr_in address;
    Fd onward;
  };
  std::deque<Sender> senders;
  std::vector<char> buffer(64 * kib);
  for (;;) {
    std::vector<pollfd> waits{{owner.get(), POLLIN}, {listener.get(), POLLIN}};
    for (const Sender& sender : senders) {
      waits.push_back({sender.onward.get(), POLLIN});
    }
    if (::poll(waits.data(), waits.size(), -1) > 0 && waits[0].revents != 0) return;
    for (std::size_t index = 0; index < senders.size(); ++index) {
      if (waits[index + 2].revents == 0) continue;
      const auto& [address, onward] = senders[index];
      const ssize_t count = ::recv(onward.get(), buffer.data(), buffer.size(), MSG_DONTWAIT);
      if (count < 0) continue;
      ::sendto(listener.get(), buffer.data(), count, MSG_DONTWAIT,
               reinterpret_cast<const sockaddr*>(&address), sizeof address);
    }
    sockaddr_in from{};
    socklen_t size = sizeof from;
    const ssize_t count = ::recvfrom(listener.get(), buffer.data(), buffer.size(), MSG_DONTWAIT,
                                     reinterpret_cast<sockaddr*>(&from), &size);
    if (count < 0) continue;
    auto sender = std::ranges::find(senders, from.sin_port,
                                    [](const Sender& each) { return each.address.sin_port; });
    if (sender == senders.end()) {
      if (senders.size() == most_senders) senders.pop_front();
      Fd onward = connect_to_loopback(port, loopback_address, Transport::udp).value_or(Fd());
      sender = senders.insert(senders.end(), {from, std::move(onward)});
    }
    ::send(sender->onward.get(), buffer.data(), count, MSG_DONTWAIT);
  }
}

// An engine's root may stay in the host's network, but not go there.
bool enter(const Fd& network) {
  return is_same_file(network, own_network()) || ::setns(network.get(), CLONE_NEWNET) == 0;
}

void serve_port(const Fd& listener, const Fd& owner, const Fd& network, int port,
                Transport transport) {
  // The threads of the connections inherit it.
  if (!enter(network)) return;
  if (transport == Transport::udp) return relay_datagrams(listener, owner, port);
  serve_connections(listener, owner, [port](Fd connection) {
    const auto onward = connect_to_loopback(port);
    if (onward) relay(connection.get(), onward->get());
  });
}

}  // namespace

Result<int> bridge_port(LoopbackPort from, LoopbackPort to, const Fd& owner, Transport transport) {
  auto listener = on_a_thread([&]() -> Result<LoopbackListener> {
    if (!enter(from.network)) return fail("cannot enter a network namespace");
    return listen_on_loopback(from.port, loopback_address, transport);
  });
  if (!listener) return Failure(listener.error());
  // It owns all that it uses, and ends with its process at the latest.
  std::thread(serve_port, std::move(listener->socket), copy_of(owner), copy_of(to.network), to.port,
              transport)
      .detach();
  return listener->port;
}

void relay_host_port(const HostPort& to, const Fd& listener, const Fd& job) {
  serve_connections(listener, job, [&](Fd client) {
    auto server = connect_to_loopback(to.port, to.address);
    // A server that was told to listen on "localhost" may have chosen this one.
    if (!server && to.address == loopback_address) server = connect_to_loopback(to.port, "::1");
    if (server) relay(client.get(), server->get(), job.get());
  });
}

}  // namespace gpu_runner
