#include "agent/worker/ports/ports.hpp"

#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

#include <array>
#include <thread>

#include "protocol/http/url.hpp"
#include "support/text.hpp"

namespace gpu_runner {
namespace {

// False once the job has ended.
bool wait_for(const Fd& socket, short event, const Fd& job) {
  std::array<pollfd, 2> waits{{{socket.get(), event}, {job.get(), POLLIN}}};
  return ::poll(waits.data(), waits.size(), -1) > 0 && waits[1].revents == 0;
}

bool send_all(const Fd& to, std::string_view data, const Fd& job) {
  while (!data.empty() && wait_for(to, POLLOUT, job)) {
    const ssize_t count = ::send(to.get(), data.data(), data.size(), MSG_DONTWAIT | MSG_NOSIGNAL);
    if (count < 0 && errno != EAGAIN) break;
    if (count > 0) data.remove_prefix(static_cast<std::size_t>(count));
  }
  return data.empty();
}

void pass_on(const Fd& from, const Fd& to, const Fd& job) {
  std::array<char, 64 * kib> block;
  while (wait_for(from, POLLIN, job)) {
    const ssize_t count = ::recv(from.get(), block.data(), block.size(), 0);
    if (count <= 0 || !send_all(to, {block.data(), static_cast<std::size_t>(count)}, job)) break;
  }
  ::shutdown(to.get(), SHUT_WR);
}

void relay(const Fd& client, const HostPort& to, const Fd& job) {
  auto server = connect_to_loopback(to.port, to.address);
  // A server that was told to listen on "localhost" may have chosen this one.
  if (!server && to.address == loopback_address) server = connect_to_loopback(to.port, "::1");
  if (!server) return;
  const std::jthread answers([&] { pass_on(*server, client, job); });
  pass_on(client, *server, job);
}

}  // namespace

Result<std::vector<SideService>> forward_host_ports(const HostSpec& spec, const Sandbox& sandbox) {
  std::vector<SideService> services;

  for (const HostPort& port : spec.features.host_ports) {
    const auto serve = [port, user = sandbox.user()](const Fd& listener, const Fd& job) {
      // A server that asks who is calling must not hear that it is root.
      if (::geteuid() == 0 && !become(user)) return EXIT_FAILURE;
      serve_connections(listener, job, [&](Fd client) { relay(client, port, job); });
      return EXIT_SUCCESS;
    };
    TRY_ASSIGN(auto listener, sandbox.listen(port.port, port.address));
    services.push_back({std::move(listener.socket), serve});
  }
  return services;
}

}  // namespace gpu_runner
