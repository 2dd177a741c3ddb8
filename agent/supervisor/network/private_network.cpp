#include "agent/supervisor/network/private_network.hpp"

#include <arpa/inet.h>
#include <fcntl.h>
#include <linux/capability.h>
#include <linux/filter.h>
#include <linux/if_tun.h>
#include <net/if.h>
#include <net/route.h>
#include <poll.h>
#include <sched.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <bit>

#include "agent/common/system/fork.hpp"
#include "agent/common/system/mounts.hpp"
#include "agent/contract/spec.hpp"
#include "support/host.hpp"
#include "support/process.hpp"
#include "support/text.hpp"

// After the C library's headers, whose types it would otherwise define again.
#include <linux/ipv6.h>

namespace gpu_runner {
namespace {

constexpr const char* uplink_device = "eth0";
// From the block for benchmarks, so that the job's network hides no real one.
constexpr std::string_view private_subnet = "198.19.254.0/24";
constexpr std::string_view private_name_server = "198.19.254.3";
constexpr const char* private_address6 = "fd00::100";
constexpr const char* private_gateway6 = "fe80::2";
constexpr std::string_view private_name_server6 = "fd00::3";

constexpr const char* tun_node = "/dev/net/tun";

constexpr int milliseconds_to_start = 60'000;

constexpr std::size_t longest_complaint = 4 * kib;

// Cannot grow, and never blocks its writer.
Result<Fd> make_error_file() {
  Fd file(::memfd_create("slirp4netns", MFD_CLOEXEC | MFD_ALLOW_SEALING));
  if (file && ::ftruncate(file.get(), longest_complaint) == 0 &&
      ::fcntl(file.get(), F_ADD_SEALS, F_SEAL_GROW) == 0) {
    return file;
  }
  return fail_errno("cannot make a file in memory");
}

std::string read_error_file(const Fd& file) {
  ::lseek(file.get(), 0, SEEK_SET);
  const std::string text = read_all(file.get(), longest_complaint).value_or("");
  return std::string(trim(text.substr(0, text.find('\0'))));
}

// A program that an ordinary user starts loses the rights that this thread has in its user
// namespace, unless they are ambient.
Result<> pass_on_capabilities() {
  __user_cap_header_struct header{.version = _LINUX_CAPABILITY_VERSION_3};
  std::array<__user_cap_data_struct, _LINUX_CAPABILITY_U32S_3> sets{};
  ::syscall(SYS_capget, &header, sets.data());
  sets[0].inheritable = sets[0].permitted;
  ::syscall(SYS_capset, &header, sets.data());
  for (const int capability : {CAP_NET_ADMIN, CAP_SYS_ADMIN}) {
    if (::prctl(PR_CAP_AMBIENT, PR_CAP_AMBIENT_RAISE, capability, 0, 0) == 0) continue;
    return fail_errno("cannot give slirp4netns its rights");
  }
  return {};
}

// For a thread of its own. slirp4netns parses a job's packets. Started by root, it drops its
// capabilities and all files but /etc and /run, where it needs only the name servers. Its own
// unmounting must not reach the host.
Result<Fd> start_confined(const UplinkOptions& options, const std::vector<int>& descriptors) {
  TRY_ASSIGN(const fs::path program, find_uplink_program());
  if (::unshare(CLONE_NEWNS) != 0) return fail_errno("cannot confine slirp4netns");
  TRY(stop_propagation());
  TRY(mount_new("tmpfs", "/run", "mode=755"));
  TRY(mount_new("tmpfs", "/etc", "mode=755"));
  TRY(write_file("/etc/resolv.conf", options.name_servers));
  Command command{{program, "--configure", "--mtu=65520", fmt::format("--cidr={}", private_subnet),
                   "--disable-host-loopback", "--enable-seccomp", "--ready-fd=4", "--exit-fd=5",
                   "--netns-type=path", "/proc/self/fd/3", uplink_device}};
  if (options.ipv6) command.arguments.emplace_back("--enable-ipv6");
  if (::geteuid() == 0) {
    command.arguments.emplace_back("--enable-sandbox");
  } else {
    TRY(pass_on_capabilities());
  }
  TRY_ASSIGN(Process process, Process::start(command, descriptors));
  Fd handle = open_process(process.id());
  process.detach();
  return handle;
}

// slirp4netns would deliver packets for 127.0.0.1, 0.0.0.0 or ::1 on the host's loopback. A job can
// send those whatever its routes say, as a privileged container may change them. It cannot change
// the device's filter.
bool keep_from_loopback(const Fd& device) {
  constexpr unsigned type = 12;
  constexpr unsigned to_ipv4 = ETH_HLEN + 16;
  constexpr unsigned to_ipv6 = ETH_HLEN + 24;
  auto code = std::to_array<sock_filter>({
      BPF_STMT(BPF_LD | BPF_H | BPF_ABS, type),
      BPF_JUMP(BPF_JMP | BPF_JEQ, ETH_P_ARP, 7, 0),
      BPF_JUMP(BPF_JMP | BPF_JEQ, ETH_P_IP, 0, 2),
      BPF_STMT(BPF_LD | BPF_B | BPF_ABS, to_ipv4),
      BPF_JUMP(BPF_JMP | BPF_JEQ, IN_LOOPBACKNET, 3, 2),
      BPF_JUMP(BPF_JMP | BPF_JEQ, ETH_P_IPV6, 0, 2),
      BPF_STMT(BPF_LD | BPF_W | BPF_ABS, to_ipv6),
      BPF_JUMP(BPF_JMP | BPF_JEQ, 0, 0, 1),
      BPF_STMT(BPF_RET, 0),
      BPF_STMT(BPF_RET, ~0U),
  });
  sock_fprog filter{code.size(), code.data()};
  return ::ioctl(device.get(), TUNATTACHFILTER, &filter) == 0;
}

// Removing the device takes the kernel 20 ms, which slirp4netns would spend at its exit while the
// job's end waits. A persistent device goes with its network instead, in the background.
bool adjust_device(const Fd& process) {
  constexpr int most_descriptors = 16;
  for (int number = STDERR_FILENO + 1; number < most_descriptors; ++number) {
    const Fd copy(static_cast<int>(::syscall(SYS_pidfd_getfd, process.get(), number, 0)));
    if (copy && ::ioctl(copy.get(), TUNSETPERSIST, 1) == 0 && keep_from_loopback(copy)) return true;
  }
  return false;
}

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

// Without the device's filter, these keep a socket that is bound to the uplink from sending packets
// for the loopback to the gateway. They wait for a neighbour of that address, and there is none.
Result<> keep_loopback_from_gateway(bool ipv6) {
  const auto ipv4 = [](in_addr_t number) {
    return std::bit_cast<sockaddr>(sockaddr_in{.sin_family = AF_INET, .sin_addr = {htonl(number)}});
  };
  std::string device(uplink_device);
  rtentry route{.rt_dst = ipv4(INADDR_LOOPBACK & IN_CLASSA_NET),
                .rt_genmask = ipv4(IN_CLASSA_NET),
                .rt_flags = RTF_UP,
                .rt_dev = device.data()};
  TRY(configure(AF_INET, SIOCADDRT, &route));
  in6_rtmsg route6{.rtmsg_dst = in6addr_loopback,
                   .rtmsg_dst_len = 128,
                   .rtmsg_flags = RTF_UP,
                   .rtmsg_ifindex = static_cast<int>(::if_nametoindex(uplink_device))};
  return ipv6 ? configure(AF_INET6, SIOCADDRT, &route6) : Result<>();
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

Result<fs::path> find_uplink_program() {
  const auto program = find_program("slirp4netns", environment_variable("PATH") + ":/usr/bin");
  if (!program) return fail("slirp4netns is not installed; install that package");
  if (!path_exists(tun_node)) return fail("{} is missing; run modprobe tun", tun_node);
  if (!Fd(::open(tun_node, O_RDWR | O_CLOEXEC))) {
    return fail("this user cannot open {0}; run chmod 666 {0}, or pass it to the container",
                tun_node);
  }
  if (::geteuid() == 0 && ::prctl(PR_CAPBSET_READ, CAP_NET_ADMIN) != 1) {
    return fail("the runner lacks CAP_NET_ADMIN; grant it to the container or the unit");
  }
  return *program;
}

Result<Uplink> Uplink::start(const Fd& network, const UplinkOptions& options) {
  Uplink uplink;
  TRY_ASSIGN(uplink.errors_, make_error_file());
  TRY_ASSIGN(Pipe ready, make_pipe());
  TRY_ASSIGN(Pipe lifeline, make_pipe());
  const std::vector descriptors{
      -1, -1, uplink.errors_.get(), network.get(), ready.write.get(), lifeline.read.get()};
  TRY_ASSIGN(uplink.process_, on_a_thread([&] { return start_confined(options, descriptors); }));
  uplink.ready_ = std::move(ready.read);
  uplink.lifeline_ = std::move(lifeline.write);
  return uplink;
}

Result<bool> Uplink::wait_until_up() const {
  pollfd wait{ready_.get(), POLLIN};
  if (::poll(&wait, 1, milliseconds_to_start) != 1 || (wait.revents & POLLIN) == 0) {
    return fail("slirp4netns did not bring up the job's private network: {}",
                read_error_file(errors_));
  }
  return adjust_device(process_);
}

// That takes a descriptor of slirp4netns, which a container's filter of system calls may forbid.
bool can_filter_uplink() {
  const Fd self = open_process(::getpid());
  return Fd(static_cast<int>(::syscall(SYS_pidfd_getfd, self.get(), self.get(), 0))) &&
         ::prctl(PR_CAPBSET_READ, CAP_SYS_PTRACE) == 1;
}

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
  network.may_change_routes_ = given && can_filter_uplink();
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
  TRY_ASSIGN(const bool is_filtered, uplink_.wait_until_up());
  if (ipv6_) TRY(add_ipv6());
  if (is_filtered) return {};
  if (may_change_routes_)
    return fail(
        "cannot close the host's loopback to a job with containers; set containers.engine = "
        "\"none\"");
  return keep_loopback_from_gateway(ipv6_);
}

}  // namespace gpu_runner
