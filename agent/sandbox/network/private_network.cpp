#include "agent/sandbox/network/private_network.hpp"

#include <fcntl.h>
#include <net/route.h>
#include <netinet/in.h>
#include <sched.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <unistd.h>

#include <bit>

#include "agent/sandbox/network/uplink.hpp"
#include "support/host_name.hpp"
#include "support/text.hpp"

namespace gpu_runner {
namespace {

constexpr const char* current_network = "/proc/self/ns/net";

Result<> switch_to(const Fd& network) {
  if (::setns(network.get(), CLONE_NEWNET) == 0) return {};
  return fail_errno("cannot change the network namespace");
}

sockaddr address_of(in_addr_t number) {
  return std::bit_cast<sockaddr>(sockaddr_in{.sin_family = AF_INET, .sin_addr = {htonl(number)}});
}

// A socket that is bound to the uplink would send packets for 127.0.0.1 to the gateway, and
// slirp4netns would deliver them on the host. With this route they wait for a neighbour of that
// address, and there is none. `socket` names the network.
Result<> keep_loopback_from_gateway(const Fd& socket) {
  std::string device(uplink_device);
  rtentry route{.rt_dst = address_of(INADDR_LOOPBACK & IN_CLASSA_NET),
                .rt_genmask = address_of(IN_CLASSA_NET),
                .rt_flags = RTF_UP,
                .rt_dev = device.data()};
  if (::ioctl(socket.get(), SIOCADDRT, &route) == 0) return {};
  return fail_errno("cannot add a route to the job's private network");
}

}  // namespace

Result<PrivateNetwork> PrivateNetwork::make() {
  PrivateNetwork network;
  TRY_ASSIGN(network.host_, open_file(current_network, O_RDONLY));
  if (::unshare(CLONE_NEWNET) != 0) return fail_errno("cannot make the job's private network");
  TRY_ASSIGN(network.own_, open_file(current_network, O_RDONLY));
  // Every port is the job's, and ping needs no privilege.
  std::ignore = write_file("/proc/sys/net/ipv4/ip_unprivileged_port_start", "0");
  std::ignore = write_file("/proc/sys/net/ipv4/ping_group_range", "0 2147483647");
  const Fd inside(::socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0));
  TRY(switch_to(network.host_));
  TRY_ASSIGN(network.uplink_, start_uplink(network.own_));
  TRY(keep_loopback_from_gateway(inside));
  return network;
}

Result<LoopbackListener> PrivateNetwork::listen(int port) const {
  TRY(switch_to(own_));
  auto listener = listen_on_loopback(port);
  TRY(switch_to(host_));
  return listener;
}

// Programs such as torchrun listen on the address of the machine's name. The host's name must go on
// meaning the host.
Result<> PrivateNetwork::enter() const {
  constexpr std::size_t longest = 59;
  const std::string host = host_name();
  const std::string name = host.substr(0, std::min(host.find('.'), longest)) + "-job";
  if (::unshare(CLONE_NEWUTS) != 0 || ::sethostname(name.data(), name.size()) != 0) {
    return fail_errno("cannot give the job a host name");
  }
  return switch_to(own_);
}

std::string private_resolv_conf(std::string_view host_file) {
  constexpr std::string_view keyword = "nameserver";
  const std::string forwarder = fmt::format("{} {}\n", keyword, private_name_server);
  std::string result;
  bool has_server = false;
  for (const auto& line : split(host_file, '\n')) {
    const bool is_server = line.starts_with(keyword);
    // The forwarder asks the host's first server, also on its loopback or over IPv6.
    const bool out_of_reach =
        is_server && (trim(line.substr(keyword.size())).starts_with("127.") || contains(line, ":"));
    if (!out_of_reach) {
      result += line + '\n';
    } else if (!has_server) {
      result += forwarder;
    }
    has_server = has_server || is_server;
  }
  return has_server ? result : result + forwarder;
}

std::string private_hosts(std::string_view host_file) {
  return fmt::format("{}\n{} {}\n", trim(host_file), private_address, host_name());
}

}  // namespace gpu_runner
