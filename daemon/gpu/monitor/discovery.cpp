#include "daemon/gpu/monitor/discovery.hpp"

#include <poll.h>

#include <algorithm>
#include <csignal>
#include <tuple>

#include "daemon/gpu/monitor/monitor.hpp"
#include "daemon/gpu/monitor/monitor_process.hpp"
#include "daemon/gpu/monitor/nvml_library.hpp"
#include "daemon/gpu/monitor/nvml_listing.hpp"
#include "daemon/gpu/monitor/reading.hpp"
#include "daemon/state/control_socket.hpp"
#include "support/process.hpp"
#include "support/text.hpp"
#include "support/time.hpp"

namespace gpu_runner::health {
namespace {

using namespace std::chrono_literals;

// Starting a monitor would delay every command on the nodes of other vendors. A driver that is not
// loaded has no node yet, but its library is where the dynamic loader looks.
bool may_have_driver() {
  const auto has_library = [](const fs::path& folder) {
    return path_exists(folder / nvml::library_name);
  };
  return path_exists(nvml::control_node) ||
         std::ranges::any_of(split(environment_variable("LD_LIBRARY_PATH"), ':'), has_library) ||
         contains(read_file("/etc/ld.so.cache", 16 * mib).value_or(""), nvml::library_name);
}

bool becomes_readable(const Fd& descriptor, Milliseconds limit) {
  pollfd wait{.fd = descriptor.get(), .events = POLLIN};
  return ::poll(&wait, 1, static_cast<int>(limit.count())) > 0;
}

Result<FoundGpus> ask_for_list(MonitorProcess& monitor, Milliseconds timeout) {
  TRY(send_message(monitor.socket, Object{{"list", true}}));
  for (auto since = Clock::now(); !becomes_readable(monitor.socket, 50ms);) {
    if (monitor.has_opened_another_card()) since = Clock::now();
    if (Clock::now() - since < timeout) continue;
    return fail(
        "the driver did not answer within {}; look for Xid errors in dmesg, or raise "
        "node.driver_timeout",
        describe_duration(timeout));
  }
  const auto answer = receive_message(monitor.socket);
  if (!answer) return fail("the driver's library crashed; see what nvidia-smi says");
  return decode_listing(*answer);
}

Result<FoundGpus> list_in_monitor(Milliseconds timeout) {
  TRY_ASSIGN(MonitorProcess monitor, MonitorProcess::start());
  auto found = ask_for_list(monitor, timeout);
  // Whoever keeps the driver open stands in the way of a reset. A process that is stuck in the
  // driver is left behind.
  signal_process(monitor.process, SIGKILL);
  if (becomes_readable(monitor.process, found ? timeout : 200ms)) wait_for_child(monitor.id);
  return found;
}

// After a boot, the first CUDA program makes this node through a setuid helper. A job cannot.
void provide_unified_memory_node(FoundGpus& found, Milliseconds timeout) {
  if (!path_exists(nvml::control_node) || path_exists(nvml::unified_memory_node)) return;
  const Command command{{"nvidia-modprobe", "-u", "-c", "0"}, current_environment(), "/"};
  std::ignore = run_program(command, std::chrono::ceil<std::chrono::seconds>(timeout));
  if (path_exists(nvml::unified_memory_node)) return;
  found.warnings.push_back(
      fmt::format("{} is missing, and CUDA in a job cannot create it; run nvidia-modprobe -u -c 0",
                  nvml::unified_memory_node));
}

// Computing needs neither, and many nodes lack them. An engine refuses a device that is missing.
void add_optional_nodes(Gpu& gpu) {
  for (const char* node : {"/dev/nvidia-uvm-tools", "/dev/nvidia-modeset"}) {
    if (!gpu.devices.empty() && path_exists(node)) gpu.devices.emplace_back(node);
  }
}

}  // namespace

FoundGpus find_nvidia_gpus(Milliseconds timeout) {
  if (!may_have_driver()) return {};
  auto found = list_in_monitor(timeout);
  if (!found) return {.warnings = {"NVIDIA GPUs are left out: " + found.error().message}};
  if (!found->gpus.empty()) provide_unified_memory_node(*found, timeout);
  std::ranges::for_each(found->gpus, add_optional_nodes);
  return std::move(*found);
}

}  // namespace gpu_runner::health
