#include "agent/supervisor/network/uplink.hpp"

#include <fcntl.h>
#include <linux/capability.h>
#include <linux/filter.h>
#include <linux/if_tun.h>
#include <netinet/in.h>
#include <poll.h>
#include <sched.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <array>

#include "agent/common/system/fork.hpp"
#include "agent/common/system/mounts.hpp"
#include "support/process.hpp"
#include "support/text.hpp"

namespace gpu_runner {
namespace {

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
Result<> adjust_device(const Fd& process) {
  constexpr int most_descriptors = 16;
  for (int number = STDERR_FILENO + 1; number < most_descriptors; ++number) {
    const Fd copy(static_cast<int>(::syscall(SYS_pidfd_getfd, process.get(), number, 0)));
    if (copy && ::ioctl(copy.get(), TUNSETPERSIST, 1) == 0 && keep_from_loopback(copy)) return {};
  }
  return fail("cannot close the host's loopback to the job; grant the runner CAP_SYS_PTRACE");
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

Result<> Uplink::wait_until_up() const {
  pollfd wait{ready_.get(), POLLIN};
  if (::poll(&wait, 1, milliseconds_to_start) != 1 || (wait.revents & POLLIN) == 0) {
    return fail("slirp4netns did not bring up the job's private network: {}",
                read_error_file(errors_));
  }
  return adjust_device(process_);
}

}  // namespace gpu_runner
