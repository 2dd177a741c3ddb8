#include "agent/supervisor/network/private_network.hpp"

#include <arpa/inet.h>
#include <fcntl.h>
#include <net/if.h>
#include <net/route.h>
#include <netinet/in.h>
#include <sched.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <unistd.h>

// After the C library's headers, whose types it would otherwise define again.
#include <linux/ipv6.h>

#include <algorithm>

#include "agent/common/system/fork.hpp"
#include "agent/common/system/mounts.hpp"
#include "agent/contract/spec.hpp"
#include "support/host.hpp"
#include "support/text.hpp"

namespace gpu_runner {
namespace {

Result<> switch_to(const Fd& network) {
  if (::setns(network.get(), CLONE_NEWNET) == 0) return {};
  return fail_errno("cannot change the network namespace");
}

// Whether it has an address of global scope, which is "00" in the fourth column.
bool host_has_ipv6() {
  const auto is_global = [](const std::string& line) {
    const auto fields = split(line, ' ');
    return fields.size() > 3 && fields[3] == "00";
  };
  return std::ranges::any_of(split(read_file("/proc/net/if_inet6").value_or(""), '\n'), is_global);
}

// The job asks those of the host's name servers that it can reach itself, and the uplink the
// others.
struct NameServers {
  std::string for_job;
  std::string for_uplink;
  bool need_ipv6 = false;
};

NameServers divide_name_servers(std::string_view resolv_conf) {
  constexpr std::string_view keyword = "nameserver";
  NameServers servers;
  bool has_server = false;
  for (const auto& line : split(resolv_conf, '\n')) {
    const std::string server(line.starts_with(keyword) ? trim(line.substr(keyword.size())) : "");
    const bool is_ipv6 = contains(server, ":");
    const bool is_local = server.starts_with("127.") || server.starts_with("0.0.0.0") ||
                          server.starts_with("::1") || to_lower(server).starts_with("fe80:");
    const std::string_view stand_in = is_ipv6 ? private_name_server6 : private_name_server;
    servers.for_job += is_local ? fmt::format("{} {}\n", keyword, stand_in) : line + '\n';
    if (is_local) servers.for_uplink += line + '\n';
    servers.need_ipv6 = servers.need_ipv6 || (is_local && is_ipv6);
    has_server = has_server || !server.empty();
  }
  // With none named, the C library and the uplink both ask 127.0.0.1.
  if (!has_server) servers.for_job += fmt::format("{} {}\n", keyword, private_name_server);
  return servers;
}

in6_addr address_of(const char* text) {
  in6_addr address{};
  ::inet_pton(AF_INET6, text, &address);
  return address;
}

Result<> configure(int family, unsigned long request, void* argument) {
  const Fd socket(::socket(family, SOCK_DGRAM | SOCK_CLOEXEC, 0));
  if (::ioctl(socket.get(), request, argument) == 0) return {};
  return fail_errno("cannot set up the job's private network");
}

// For a thread of its own.
Result<Fd> set_up_namespace(const Fd& given, bool ipv6) {
  if ((given ? ::setns(given.get(), CLONE_NEWNET) : ::unshare(CLONE_NEWNET)) != 0) {
    return fail_errno("cannot make the job's private network");
  }
  const auto set = [](const char* name, std::string_view value) {
    std::ignore = write_file(fs::path("/proc/sys/net") / name, value);
  };
  // Every port is the job's, and ping needs no privilege.
  set("ipv4/ip_unprivileged_port_start", "0");
  set("ipv4/ping_group_range",
      ::geteuid() == 0 ? "0 2147483647" : fmt::format("{0} {0}", ::getegid()));
  // IPv6 that configures itself is not there for the first seconds.
  set("ipv6/conf/default/accept_ra", "0");
  set("ipv6/conf/default/accept_dad", "0");
  set("ipv6/conf/default/disable_ipv6", ipv6 ? "0" : "1");
  // Services listen on it before the uplink is there.
  ifreq loopback{.ifr_ifrn = {"lo"}, .ifr_ifru = {.ifru_flags = IFF_UP}};
  TRY(configure(AF_INET, SIOCSIFFLAGS, &loopback));
  return open_file("/proc/thread-self/ns/net", O_RDONLY);
}

Result<> add_ipv6() {
  constexpr std::uint16_t one_address = 128;
  const auto device = static_cast<int>(::if_nametoindex(uplink_device));
  in6_ifreq address{address_of(private_address6), one_address, device};
  TRY(configure(AF_INET6, SIOCSIFADDR, &address));
  in6_rtmsg way_out{.rtmsg_gateway = address_of(private_gateway6),
                    .rtmsg_flags = RTF_UP | RTF_GATEWAY,
                    .rtmsg_ifindex = device};
  return configure(AF_INET6, SIOCADDRT, &way_out);
}

// Scripts choose NCCL_SOCKET_IFNAME from /sys/class/net. The rest of /sys stays the host's, with
// the mounts below it.
Result<> show_own_interfaces() {
  const fs::path fresh = "/sys/class/net";
  TRY(mount_new("sysfs", fresh, ""));
  for (const char* folder : {"devices/virtual/net", "class/net"}) {
    TRY_ASSIGN(const auto mount, DetachedMount::of(fresh / folder, MountAccess::read_only));
    TRY(mount.attach(fs::path("/sys") / folder));
  }
  return {};
}

}  // namespace

std::string private_host_name() {
  constexpr std::size_t longest = 59;
  const std::string host = host_name();
  return host.substr(0, std::min(host.find('.'), longest)) + "-job";
}

Result<PrivateNetwork> PrivateNetwork::make(const Fd& given) {
  NameServers servers = divide_name_servers(read_file("/etc/resolv.conf").value_or(""));
  const bool ipv6 = servers.need_ipv6 || host_has_ipv6();
  TRY_ASSIGN(Fd own, on_a_thread([&] { return set_up_namespace(given, ipv6); }));
  TRY_ASSIGN(Uplink uplink, Uplink::start(own, {ipv6, servers.for_uplink}));
  PrivateNetwork network(std::move(own), std::move(uplink));
  network.ipv6_ = ipv6;
  network.resolv_conf_ = std::move(servers.for_job);
  // Programs such as torchrun listen on the address of the machine's name.
  network.hosts_ = fmt::format("{}\n{} {}\n", trim(read_file("/etc/hosts").value_or("")),
                               private_address, private_host_name());
  return network;
}

Result<LoopbackListener> PrivateNetwork::listen(int port, const std::string& address) const {
  return on_a_thread(
      [&] { return switch_to(own_).and_then([&] { return listen_on_loopback(port, address); }); });
}

Result<> PrivateNetwork::enter() const {
  const std::string name = private_host_name();
  if (::unshare(CLONE_NEWUTS) != 0 || ::sethostname(name.data(), name.size()) != 0) {
    return fail_errno("cannot give the job a host name");
  }
  TRY(switch_to(own_));
  // A user namespace may not mount sysfs where parts of the host's are covered.
  std::ignore = show_own_interfaces();
  return connect();
}

Result<> PrivateNetwork::connect() const {
  TRY(uplink_.wait_until_up());
  return ipv6_ ? add_ipv6() : Result<>();
}

}  // namespace gpu_runner
