#include "agent/container/gate/host/relay.hpp"

#include <fcntl.h>
#include <poll.h>
#include <sched.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <vector>

#include "agent/process/side_service.hpp"
#include "protocol/http/stream.hpp"
#include "support/sockets.hpp"

namespace gpu_runner::gate {
namespace {

void copy_stream(int from, int to) {
  std::vector<char> buffer(128 * kib);
  for (;;) {
    const ssize_t count = TEMP_FAILURE_RETRY(::recv(from, buffer.data(), buffer.size(), 0));
    if (count <= 0 || !send_all(to, {buffer.data(), static_cast<std::size_t>(count)})) break;
  }
  ::shutdown(to, SHUT_WR);
}

Fd copy_of(const Fd& descriptor) {
  return Fd(::fcntl(descriptor.get(), F_DUPFD_CLOEXEC, 0));
}

void serve_port(const Fd& listener, const Fd& owner, const Fd& network, int port) {
  // The threads of the connections inherit it.
  if (::setns(network.get(), CLONE_NEWNET) != 0) return;
  serve_connections(listener, owner, [port](Fd connection) {
    const auto onward = connect_to_loopback(port);
    if (onward) relay(connection.get(), onward->get());
  });
}

}  // namespace

void relay(int one, int other) {
  const std::jthread back(copy_stream, other, one);
  copy_stream(one, other);
}

Tether::Tether(int client, int engine)
    : engine_(engine), thread_([client, engine] {
        // Without events, only the end of both directions wakes this.
        std::array<pollfd, 2> waits{{{client, 0}, {engine, 0}}};
        ::poll(waits.data(), waits.size(), -1);
        if (waits[0].revents != 0) ::shutdown(engine, SHUT_RDWR);
      }) {}

Tether::~Tether() {
  ::shutdown(engine_, SHUT_RDWR);
}

Fd own_network() {
  return Fd(::open("/proc/thread-self/ns/net", O_RDONLY | O_CLOEXEC));
}

Fd network_of(const Fd& process) {
  Fd network;
  std::thread([&] {
    if (::setns(process.get(), CLONE_NEWNET) == 0) network = own_network();
  }).join();
  return network;
}

bool is_same_file(const Fd& one, const Fd& other) {
  struct stat first{};
  struct stat second{};
  return ::fstat(one.get(), &first) == 0 && ::fstat(other.get(), &second) == 0 &&
         first.st_dev == second.st_dev && first.st_ino == second.st_ino;
}

Result<int> bridge_port(LoopbackPort from, LoopbackPort to, const Fd& owner) {
  Result<LoopbackListener> listener = fail("cannot enter a network namespace");
  std::thread([&] {
    if (::setns(from.network.get(), CLONE_NEWNET) == 0) listener = listen_on_loopback(from.port);
  }).join();
  if (!listener) return Failure(listener.error());
  // It owns all that it uses, and ends with the gate's process at the latest.
  std::thread(serve_port, std::move(listener->socket), copy_of(owner), copy_of(to.network), to.port)
      .detach();
  return listener->port;
}

}  // namespace gpu_runner::gate
