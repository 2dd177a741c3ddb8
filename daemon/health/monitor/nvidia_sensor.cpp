// Reads an NVIDIA card through NVML. Errors are the card's, also when it is split by MIG.
#include <algorithm>
#include <array>
#include <cstring>
#include <string_view>

#include "daemon/health/monitor/nvml_library.hpp"
#include "daemon/health/monitor/sensor.hpp"

namespace gpu_runner::health {
namespace {

using nvml::call;
using nvml::Device;
using nvml::Status;

bool is_display_server(const GpuProcess& process) {
  constexpr std::array<std::string_view, 5> names{"Xorg", "X", "Xwayland", "gnome-shell",
                                                  "kwin_wayland"};
  return std::ranges::find(names, process.name) != names.end();
}

class NvidiaSensor final : public Sensor {
 public:
  explicit NvidiaSensor(Card card) : card_(std::move(card)) {}

  CardReading read() override {
    reading_ = {};
    const auto api = nvml::open_library();
    if (!api) return {.driver_error = api.error().message};
    api_ = *api;
    // First, because the Xid says more than the refusals that follow it.
    read_events();
    Device device = nullptr;
    if (!found(call(api_->device_by_address, card_.pci().c_str(), &device))) return reading_;
    listen(device);
    read_memory_errors(device);
    read_recovery_action(device);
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

  // Any call may be the one that tells of a fault. What a GPU does not support is none.
  bool succeeded(Status status) {
    if (status == nvml::gpu_lost) add({"fallen off the bus", Severity::dead, Remedy::person});
    if (status == nvml::reset_required) add({"the driver asks for a reset", Severity::dead});
    if (reading_.driver_error.empty()) reading_.driver_error = nvml::driver_error_of(status);
    return status == Status::success;
  }

  // For the calls that a card must answer, or it would pass for empty and well. Many drivers call a
  // card that has left the bus an unknown error.
  bool answered(Status status) {
    if (status == nvml::unknown_error || status == nvml::too_little_power ||
        status == nvml::interrupt_trouble) {
      reading_.driver_error =
          fmt::format("the driver answers with NVML error {}; see what nvidia-smi says",
                      static_cast<unsigned>(status));
    }
    return succeeded(status);
  }

  bool found(Status status) {
    if (status == nvml::device_not_found) {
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
  void read_events() {
    constexpr int most_events = 1000;
    for (int count = 0; listening_ && count < most_events; ++count) {
      nvml::Event event{};
      if (call(api_->wait_for_event, events_, &event, 0U) != Status::success) return;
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
      reading_.uncorrected_errors = errors;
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
    if (action == nvml::Recovery::reboot) {
      add({"the driver asks for a reboot", Severity::dead, Remedy::person});
    } else if (action == nvml::Recovery::reset) {
      add({"the driver asks for a reset", Severity::dead});
    } else if (action != nvml::Recovery::none) {
      add({"the driver asks that it be drained", Severity::sick});
    }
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
    if (nvml::DetailedMemory memory; succeeded(call(api_->detailed_memory, device, &memory))) {
      use.used_memory = memory.used;
    } else if (nvml::Memory plain{}; answered(call(api_->memory, device, &plain))) {
      use.used_memory = plain.used;
    }
    if (nvml::Utilization rates{}; succeeded(call(api_->utilization, device, &rates))) {
      use.busy_percent = rates.gpu;
    }
    for (const auto& process : list(api_->compute_processes, device)) {
      use.processes.push_back(process_with_name(static_cast<int>(process.id)));
    }
    add_graphics_processes(device, use);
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
      if (process.used_memory == nvml::memory_not_known) continue;
      their_memory += static_cast<std::int64_t>(process.used_memory);
    }
    if (std::ranges::none_of(drawing, is_display_server)) {
      use.processes.insert(use.processes.end(), drawing.begin(), drawing.end());
    } else if (use.used_memory) {
      use.used_memory = std::max<std::int64_t>(*use.used_memory - their_memory, 0);
    }
  }

  std::vector<nvml::RunningProcess> list(nvml::ListProcesses function, Device device) {
    constexpr unsigned room_for_newcomers = 64;
    std::vector<nvml::RunningProcess> processes;
    unsigned count = 0;
    Status status = nvml::buffer_too_small;
    for (int attempt = 0; attempt < 3 && status == nvml::buffer_too_small; ++attempt) {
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
  CardReading reading_;
};

}  // namespace

std::unique_ptr<Sensor> make_nvidia_sensor(Card card) {
  return std::make_unique<NvidiaSensor>(std::move(card));
}

}  // namespace gpu_runner::health
