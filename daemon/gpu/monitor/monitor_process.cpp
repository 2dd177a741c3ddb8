#include "daemon/gpu/monitor/monitor_process.hpp"

#include <fcntl.h>
#include <sys/socket.h>

#include <array>

#include "support/process.hpp"

namespace gpu_runner::health {

Result<MonitorProcess> MonitorProcess::start() {
  std::array<int, 2> ends{};
  if (::socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends.data()) != 0) {
    return fail_errno("cannot start the GPU monitor");
  }
  Fd ours(ends[0]);
  const Fd theirs(ends[1]);
  ::fcntl(ours.get(), F_SETFL, O_NONBLOCK);
  const Command command{{"/proc/self/exe", "monitor"}, current_environment(), "/"};
  TRY_ASSIGN(Process process, Process::start(command, {theirs.get(), -1, -1}));
  const pid_t id = process.id();
  process.detach();
  return MonitorProcess{std::move(ours), id, open_process(id)};
}

bool MonitorProcess::has_opened_another_card() {
  const std::size_t known = opened.size();
  const fs::path descriptors = fmt::format("/proc/{}/fd", id);
  for (const auto& name : list_folder(descriptors)) {
    std::error_code closed;
    const std::string file = fs::read_symlink(descriptors / name, closed);
    if (file.starts_with("/dev/nvidia")) opened.insert(file);
  }
  return opened.size() > known;
}

}  // namespace gpu_runner::health
