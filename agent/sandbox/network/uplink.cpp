#include "agent/sandbox/network/uplink.hpp"

#include <fcntl.h>
#include <poll.h>
#include <sched.h>
#include <sys/mman.h>
#include <unistd.h>

#include "agent/sandbox/fork.hpp"
#include "agent/sandbox/mounts.hpp"
#include "support/process.hpp"
#include "support/text.hpp"

namespace gpu_runner {
namespace {

constexpr int milliseconds_to_start = 60'000;
constexpr std::size_t longest_complaint = 4 * kib;

// Cannot grow, and never blocks its writer.
Result<Fd> make_notepad() {
  Fd file(::memfd_create("slirp4netns", MFD_CLOEXEC | MFD_ALLOW_SEALING));
  if (file && ::ftruncate(file.get(), longest_complaint) == 0 &&
      ::fcntl(file.get(), F_ADD_SEALS, F_SEAL_GROW) == 0) {
    return file;
  }
  return fail_errno("cannot make a file in memory");
}

std::string read_notepad(const Fd& notepad) {
  ::lseek(notepad.get(), 0, SEEK_SET);
  const std::string text = read_all(notepad.get(), longest_complaint).value_or("");
  return std::string(trim(text.substr(0, text.find('\0'))));
}

// slirp4netns parses a job's packets. It drops its capabilities and all files but /etc and /run,
// where it needs only the name servers. Its own unmounting must not reach the host.
Result<> start_confined(const fs::path& program, const std::vector<int>& descriptors) {
  const std::string name_servers = read_file("/etc/resolv.conf").value_or("");
  TRY(stop_propagation());
  TRY(mount_new("tmpfs", "/run", "mode=755"));
  TRY(mount_new("tmpfs", "/etc", "mode=755"));
  TRY(write_file("/etc/resolv.conf", name_servers));
  const Command command{{program, "--configure", "--mtu=65520",
                         fmt::format("--cidr={}", private_subnet), "--disable-host-loopback",
                         "--enable-sandbox", "--enable-seccomp", "--ready-fd=4", "--exit-fd=5",
                         "--netns-type=path", "/proc/self/fd/3", uplink_device}};
  TRY_ASSIGN(Process process, Process::start(command, descriptors));
  process.detach();
  return {};
}

}  // namespace

Result<fs::path> find_uplink_program() {
  const auto program = find_program("slirp4netns", environment_variable("PATH") + ":/usr/bin");
  if (!program) return fail("slirp4netns is not installed; install that package");
  if (!path_exists("/dev/net/tun")) return fail("/dev/net/tun is missing; run modprobe tun");
  return *program;
}

Result<Fd> start_uplink(const Fd& network) {
  TRY_ASSIGN(const fs::path program, find_uplink_program());
  TRY_ASSIGN(const Fd notepad, make_notepad());
  TRY_ASSIGN(Pipe ready, make_pipe());
  TRY_ASSIGN(Pipe lifeline, make_pipe());
  const auto start = [&] {
    const auto started = start_confined(
        program, {-1, -1, notepad.get(), network.get(), ready.write.get(), lifeline.read.get()});
    if (!started) std::ignore = write_all(notepad.get(), started.error().message);
    return EXIT_SUCCESS;
  };
  TRY_ASSIGN(const pid_t starter, fork_to(start, {}, CLONE_NEWNS));
  wait_for_child(starter);
  ready.write.reset();
  pollfd wait{ready.read.get(), POLLIN};
  if (::poll(&wait, 1, milliseconds_to_start) == 1 && (wait.revents & POLLIN) != 0) {
    return std::move(lifeline.write);
  }
  return fail("slirp4netns did not bring up the job's private network: {}", read_notepad(notepad));
}

}  // namespace gpu_runner
