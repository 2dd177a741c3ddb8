#include "agent/sandbox/network/host_ports.hpp"

#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <boost/url/parse.hpp>
#include <map>
#include <set>
#include <thread>

#include "protocol/http/url.hpp"
#include "support/text.hpp"

namespace gpu_runner {
namespace {

struct HostPort {
  std::string address;
  int port = 0;

  auto operator<=>(const HostPort&) const = default;
};

// All come from the operator or the forge; no workflow can set one.
std::vector<std::string> addresses_given_to(const AgentSpec& spec) {
  const Job& job = spec.job;
  std::vector<std::string> urls{job.contexts["github"]["server_url"].string(),
                                job.contexts["github"]["api_url"].string()};
  for (const auto& [name, value] : job.action_variables) {
    if (name.ends_with("_URL")) urls.push_back(value.string());
  }
  for (const auto& [name, value] : spec.environment) {
    const std::string lower = to_lower(name);
    if (lower == "http_proxy" || lower == "https_proxy" || lower == "all_proxy") {
      urls.push_back(contains(value, "://") ? value : "http://" + value);
    }
  }
  for (const auto& storage : split(spec.ccache.remote_storage, ' ')) {
    urls.push_back(storage.substr(0, storage.find('|')));
  }
  return urls;
}

// Debian gives the machine's own name the address 127.0.1.1. The name servers are not asked,
// because one that is slow would delay every job.
std::optional<std::string> loopback_address_of(const std::string& host) {
  const auto is_loopback = [](const std::string& address) {
    return address == "::1" || (address.starts_with("127.") && is_ip_address(address));
  };
  if (host == "localhost" || host.ends_with(".localhost")) return loopback_address;
  if (is_loopback(host)) return host;
  for (const auto& line : split(read_file("/etc/hosts").value_or(""), '\n')) {
    const auto words =
        split(replace_all(to_lower(trim(line.substr(0, line.find('#')))), "\t", " "), ' ');
    if (std::ranges::count(words, host) > 0 && is_loopback(words[0])) return words[0];
  }
  return std::nullopt;
}

std::optional<HostPort> host_port_of(const std::string& text) {
  static const std::map<std::string, int> usual_ports{
      {"http", 80}, {"ws", 80}, {"https", 443}, {"wss", 443}, {"redis", 6379}};
  const auto url = boost::urls::parse_uri(text);
  const auto address = url ? loopback_address_of(to_lower(url->host_address())) : std::nullopt;
  if (!address) return std::nullopt;
  if (url->port_number() != 0) return HostPort{*address, url->port_number()};
  const auto usual = usual_ports.find(url->scheme());
  if (usual == usual_ports.end()) return std::nullopt;
  return HostPort{*address, usual->second};
}

std::set<HostPort> forwarded_ports(const AgentSpec& spec) {
  std::set<HostPort> ports;
  for (const int port : spec.features.host_ports) {
    ports.insert({loopback_address, port});
  }
  for (const auto& address : addresses_given_to(spec)) {
    if (const auto port = host_port_of(address)) ports.insert(*port);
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

void relay(const Fd& client, const HostPort& to, const Fd& job) {
  auto server = connect_to_loopback(to.port, to.address);
  // A server that was told to listen on "localhost" may have chosen this one.
  if (!server && to.address == loopback_address) server = connect_to_loopback(to.port, "::1");
  if (!server) return;
  const std::jthread answers([&] { pass_on(*server, client, job); });
  pass_on(client, *server, job);
}

}  // namespace

bool is_host_port(const AgentSpec& spec, int port) {
  return std::ranges::count(forwarded_ports(spec), port, &HostPort::port) > 0;
}

Result<std::vector<SideService>> forward_host_ports(const AgentSpec& spec, const Sandbox& sandbox) {
  std::vector<SideService> services;
  if (!spec.features.private_network) return services;
  for (const HostPort& port : forwarded_ports(spec)) {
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
