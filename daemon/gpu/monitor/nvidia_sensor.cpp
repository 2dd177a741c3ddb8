// Reads an NVIDIA card through NVML. Errors are the card's, also when it is split by MIG.
#include <algorithm>
#include <array>
#include <cstring>
#include <string_view>
#include <utility>

#include "daemon/gpu/monitor/nvml.hpp"
#include "daemon/gpu/monitor/reading.hpp"
#include "daemon/gpu/monitor/sensor.hpp"
#include "support/files.hpp"
#include "support/text.hpp"

namespace gpu_runner::health {
namespace {

// NVIDIA's fabric manager, the service without which no GPU behind an NVSwitch computes.
class FabricManager {
 public:
  // Whether this kernel drives NVSwitches and the service is known not to run. That cannot be known
  // where the host's processes are hidden, as in most containers.
  [[nodiscard]] bool is_missing();

 private:
  // Where it was last seen, which spares a search.
  int id_ = 0;
};

bool FabricManager::is_missing() {
  // The kernel keeps 15 characters of a name.
  constexpr std::string_view its_name = "nv-fabricmanage";
  if (list_folder("/proc/driver/nvidia-nvswitch/devices").empty()) return false;
  if (process_with_name(id_).name == its_name) return false;
  bool sees_the_host = false;
  for (const auto& entry : list_folder("/proc")) {
    const auto id = parse_integer(entry);
    if (!id) continue;
    const GpuProcess process = process_with_name(static_cast<int>(*id));
    if (process.name == its_name) {
      id_ = process.id;
      return false;
    }
    sees_the_host = sees_the_host || process.name == "kthreadd";
  }
  return sees_the_host;
}

using nvml::call;
using nvml::Device;
using nvml::Status;

bool is_display_server(const GpuProcess& process) {
  constexpr std::array<std::string_view, 5> names{"Xorg", "X", "Xwayland", "gnome-shell",
                                                  "kwin_wayland"};
  return std::ranges::find(names, process.name) != names.end();
}

std::int64_t memory_of(const nvml::RunningProcess& process) {
  const bool known = process.used_memory != nvml::memory_not_known;
  return known ? static_cast<std::int64_t>(process.used_memory) : 0;
}

class NvidiaSensor final : public Sensor {
 public:
  explicit NvidiaSensor(Card card) : card_(std::move(card)) {}

  CardReading read(Depth /*depth*/) override {
    reading_ = {};
    const auto api = nvml::open_library();
    if (!api) return {.driver_error = api.error().message};
    api_ = *api;
    // First, because the Xid says more than the refusals that follow it.
    read_events(0);
    Device device = nullptr;
    if (!found(call(api_->device_by_address, card_.pci().c_str(), &device))) return reading_;
    listen(device);
    read_memory_errors(device);
    read_recovery_action(device);
    read_fabric(device);
    read_persistence(device);
    for (const Gpu& gpu : card_.gpus) {
      reading_.gpus.push_back(gpu.partition < 0 ? read_use(device) : read_instance(gpu));
    }
    return reading_;
  }

 private:
  void add(Fault fault) {
    const auto is_same = [&](const Fault& other) {
      return other.text == fault.text && other.gpu_instance == fault.gpu_instance;
    };
    if (std::ranges::none_of(reading_.faults, is_same)) reading_.faults.push_back(std::move(fault));
  }

  void set_driver_error(Status status) {
    reading_.driver_error = nvml::check(*api_, status).error().message;
    reading_.may_pass = false;
  }

  void set_passing_error(std::string error) {
    if (!reading_.driver_error.empty()) return;
    reading_.driver_error = std::move(error);
    reading_.may_pass = true;
  }

  // Any call may be the one that tells of a fault. What a GPU does not support is none.
  bool succeeded(Status status) {
    if (status == Status::gpu_lost) add(fallen_off_the_bus());
    if (status == Status::reset_required) add({"the driver asks for a reset", Severity::dead});
    if (status == Status::version_mismatch || status == Status::driver_not_loaded) {
      set_driver_error(status);
    }
    return status == Status::success;
  }

  // For the calls that a card must answer, or it would pass for empty and well. Many drivers call a
  // card that has left the bus an unknown error.
  bool answered(Status status) {
    if (status == Status::unknown_error || status == Status::too_little_power ||
        status == Status::interrupt_trouble) {
      set_driver_error(status);
    }
    return succeeded(status);
  }

  bool found(Status status) {
    if (status == Status::device_not_found) {
      add({"the driver no longer has it", Severity::dead, Remedy::person});
    }
    return answered(status);
  }

  void listen(Device device) {
    if (listening_) return;
    if (events_ == nullptr && !succeeded(call(api_->create_event_set, &events_))) return;
    listening_ = succeeded(call(api_->register_events, device, nvml::xid_events, events_));
  }

  // The driver queues events between readings. This call also fails for another card that is lost,
  // so its status says nothing of ours.
  void read_events(unsigned wait_ms) {
    constexpr int most_events = 1000;
    for (int count = 0; listening_ && count < most_events; ++count) {
      nvml::Event event{};
      if (call(api_->wait_for_event, events_, &event, std::exchange(wait_ms, 0)) != Status::success)
        return;
      if (event.xid == contained_memory_xid) reading_.contained_error = true;
      Fault fault = fault_of_xid(event.xid);
      if (fault.severity < Severity::sick && event.gpu_instance != nvml::no_instance) {
        fault.gpu_instance = static_cast<int>(event.gpu_instance);
      }
      add(std::move(fault));
    }
  }

  void read_memory_errors(Device device) {
    unsigned long long errors = 0;
    if (succeeded(call(api_->ecc_errors, device, nvml::ErrorType::uncorrected,
                       nvml::ErrorCounter::since_driver_load, &errors))) {
      // The Xid that says whether a new error is contained may come a moment after the count.
      constexpr unsigned moment_ms = 500;
      if (errors > errors_.value_or(errors) && !reading_.contained_error) read_events(moment_ms);
      reading_.uncorrected_errors = errors_ = errors;
    }
    unsigned corrected = 0;
    unsigned uncorrected = 0;
    unsigned pending = 0;
    unsigned failed = 0;
    if (!succeeded(
            call(api_->remapped_rows, device, &corrected, &uncorrected, &pending, &failed))) {
      return;
    }
    if (failed != 0) add({"a memory row could not be remapped", Severity::sick, Remedy::person});
    if (pending != 0) reading_.notice = "a memory row will be remapped at the next reset";
  }

  void read_recovery_action(Device device) {
    nvml::Field field{.id = nvml::recovery_action_field};
    if (!succeeded(call(api_->fields, device, 1, &field)) || !succeeded(field.status)) return;
    nvml::Recovery action{};
    std::memcpy(&action, &field.value, sizeof action);
    switch (action) {
      case nvml::Recovery::none:
        break;
      case nvml::Recovery::reset:
        add({"the driver asks for a reset", Severity::dead});
        break;
      case nvml::Recovery::reboot:
        add({"the driver asks for a reboot", Severity::dead, Remedy::person});
        break;
      case nvml::Recovery::drain_and_reset:
        add({"the driver asks that it be drained and reset", Severity::sick});
        break;
      // The driver takes these two back by itself.
      case nvml::Recovery::drain_peers:
        set_passing_error("the driver waits for the traffic with other GPUs to end");
        break;
      case nvml::Recovery::recover_imex:
        set_passing_error("its IMEX domain is down; see systemctl status nvidia-imex");
        break;
      // Newer drivers also ask for a reset of the bus, or a reboot of the whole system.
      default:
        add({fmt::format("the driver asks for recovery action {}, which nvidia-smi -q names",
                         static_cast<unsigned>(action)),
             Severity::sick, Remedy::person});
    }
  }

  // Behind NVSwitches, NVML answers as usual while CUDA fails with error 802. Only Hopper and later
  // cards have a state, and it can stay complete when the fabric manager has died.
  void read_fabric(Device device) {
    nvml::FabricInfo fabric;
    if (nvml::VersionedFabricInfo newer; succeeded(call(api_->versioned_fabric, device, &newer))) {
      fabric = {.status = newer.status, .state = newer.state};
    } else if (!succeeded(call(api_->fabric, device, &fabric))) {
      fabric = {};
    }
    std::string trouble;
    if (fabric_manager_.is_missing() && has_nvlink(device)) {
      trouble = "the fabric manager is not running";
    } else if (fabric.state == nvml::FabricState::completed) {
      if (fabric.status != Status::success) trouble = "it failed to join the NVLink fabric";
    } else if (fabric.state != nvml::FabricState::not_supported) {
      trouble = "it has not joined the NVLink fabric yet";
    }
    if (!trouble.empty())
      set_passing_error(trouble + "; see systemctl status nvidia-fabricmanager");
  }

  // Up or down. With NVLink switched off in the driver, a card needs no fabric manager.
  bool has_nvlink(Device device) {
    nvml::Enabled state{};
    for (unsigned link = 0; link < nvml::most_links; ++link) {
      if (call(api_->link_state, device, link, &state) == Status::success) return true;
    }
    return false;
  }

  void read_persistence(Device device) {
    nvml::Enabled mode{};
    reading_.persistence_off =
        succeeded(call(api_->persistence, device, &mode)) && mode == nvml::Enabled::no;
  }

  GpuReading read_instance(const Gpu& gpu) {
    Device instance = nullptr;
    if (gpu.uuid.empty() || !found(call(api_->device_by_uuid, gpu.uuid.c_str(), &instance))) {
      return {};
    }
    return read_use(instance);
  }

  GpuReading read_use(Device device) {
    GpuReading use;
    // Where the kernel manages the memory, the driver counts cached files as used too.
    const bool by_processes = card_.gpus.front().memory_node >= 0;
    if (by_processes) {
      use.used_memory = 0;
    } else if (nvml::DetailedMemory memory;
               succeeded(call(api_->detailed_memory, device, &memory))) {
      use.used_memory = memory.used;
    } else if (nvml::Memory plain{}; answered(call(api_->memory, device, &plain))) {
      use.used_memory = plain.used;
    }
    if (nvml::Utilization rates{}; succeeded(call(api_->utilization, device, &rates))) {
      use.busy_percent = rates.gpu;
    }
    for (const auto& process : list(api_->compute_processes, device)) {
      use.processes.push_back(process_with_name(static_cast<int>(process.id)));
      if (by_processes) use.used_memory = use.used_memory.value_or(0) + memory_of(process);
    }
    add_graphics_processes(device, use);
    // Under WSL a card has no nodes, and Windows draws on it unseen.
    if (card_.gpus.front().devices.empty()) use.has_desktop = true;
    return use;
  }

  // A workstation's desktop never leaves its GPU, so it neither holds it nor counts as a leak.
  void add_graphics_processes(Device device, GpuReading& use) {
    std::vector<GpuProcess> drawing;
    std::int64_t their_memory = 0;
    for (const auto& process : list(api_->graphics_processes, device)) {
      const auto id = static_cast<int>(process.id);
      if (std::ranges::count(use.processes, id, &GpuProcess::id) > 0) continue;
      drawing.push_back(process_with_name(id));
      their_memory += memory_of(process);
    }
    use.has_desktop = std::ranges::any_of(drawing, is_display_server);
    if (!use.has_desktop) {
      use.processes.insert(use.processes.end(), drawing.begin(), drawing.end());
    } else if (use.used_memory) {
      use.used_memory = std::max<std::int64_t>(*use.used_memory - their_memory, 0);
    }
  }

  std::vector<nvml::RunningProcess> list(nvml::ListProcesses function, Device device) {
    constexpr unsigned room_for_newcomers = 64;
    std::vector<nvml::RunningProcess> processes;
    unsigned count = 0;
    Status status = Status::buffer_too_small;
    for (int attempt = 0; attempt < 3 && status == Status::buffer_too_small; ++attempt) {
      count += room_for_newcomers;
      processes.resize(count);
      status = call(function, device, &count, processes.data());
    }
    processes.resize(succeeded(status) ? count : 0);
    return processes;
  }

  Card card_;
  const nvml::Api* api_ = nullptr;
  nvml::EventSet events_ = nullptr;
  bool listening_ = false;
  std::optional<unsigned long long> errors_;
  FabricManager fabric_manager_;
  CardReading reading_;
};

}  // namespace

std::unique_ptr<Sensor> make_nvidia_sensor(Card card) {
  return std::make_unique<NvidiaSensor>(std::move(card));
}

}  // namespace gpu_runner::health
