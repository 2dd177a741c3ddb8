#include "agent/sandbox/network/host_ports.hpp"

#include <poll.h>
#include <sys/socket.h>

#include <array>
#include <set>
#include <thread>

#include "protocol/http/url.hpp"
#include "support/text.hpp"

namespace gpu_runner {
namespace {

// All come from the operator or the forge; no workflow can set one.
std::vector<std::string> addresses_given_to(const AgentSpec& spec) {
  const Job& job = spec.job;
  std::vector<std::string> urls{job.contexts["github"]["server_url"].string(),
                                job.contexts["github"]["api_url"].string()};
  for (const auto& [name, value] : job.action_variables) {
    if (name.ends_with("_URL")) urls.push_back(value.string());
  }
  for (const auto& [name, value] : spec.environment) {
    if (!equals_ignoring_case(name, "http_proxy") && !equals_ignoring_case(name, "https_proxy")) {
      continue;
    }
    urls.push_back(contains(value, "://") ? value : "http://" + value);
  }
  return urls;
}

std::set<int> forwarded_ports(const AgentSpec& spec) {
  std::set<int> ports(spec.features.host_ports.begin(), spec.features.host_ports.end());
  for (const auto& address : addresses_given_to(spec)) {
    const auto url = parse_url(address);
    if (url && (url->host == "127.0.0.1" || url->host == "localhost")) ports.insert(url->port);
  }
  return ports;
}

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

void relay(const Fd& client, int port, const Fd& job) {
  const auto server = connect_to_loopback(port);
  if (!server) return;
  const std::jthread answers([&] { pass_on(*server, client, job); });
  pass_on(client, *server, job);
}

}  // namespace

Result<std::vector<SideService>> forward_host_ports(const AgentSpec& spec, const Sandbox& sandbox) {
  std::vector<SideService> services;
  if (!spec.features.private_network) return services;
  for (const int port : forwarded_ports(spec)) {
    const auto serve = [port, user = sandbox.user()](const Fd& listener, const Fd& job) {
      // A server that asks who is calling must not hear that it is root.
      if (!become(user)) return EXIT_FAILURE;
      serve_connections(listener, job, [&](Fd client) { relay(client, port, job); });
      return EXIT_SUCCESS;
    };
    TRY_ASSIGN(auto listener, sandbox.listen(port));
    services.push_back({std::move(listener.socket), serve});
  }
  return services;
}

}  // namespace gpu_runner
