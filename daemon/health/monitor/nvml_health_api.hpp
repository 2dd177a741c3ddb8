// The part of NVIDIA's management library that tells a GPU's health and use. tests/fixtures/nvml
// checks it against NVIDIA's own header.
#pragma once

#include "daemon/gpu/nvml_api.hpp"

namespace gpu_runner::health::nvml {

using gpu_runner::nvml::call;
using gpu_runner::nvml::Device;
using gpu_runner::nvml::Memory;
using gpu_runner::nvml::Status;

constexpr Status device_not_found{6};
constexpr Status buffer_too_small{7};
constexpr Status too_little_power{8};
constexpr Status interrupt_trouble{11};
constexpr Status gpu_lost{15};
constexpr Status reset_required{16};
constexpr Status unknown_error{999};

struct EventSetHandle;
using EventSet = EventSetHandle*;

constexpr unsigned long long xid_events = 8;
constexpr unsigned no_instance = 0xffffffff;

struct Event {
  Device device;
  unsigned long long type;
  unsigned long long xid;
  unsigned gpu_instance;
  unsigned compute_instance;
};

constexpr unsigned long long memory_not_known = ~0ULL;

struct RunningProcess {
  unsigned id;
  unsigned long long used_memory;
  unsigned gpu_instance;
  unsigned compute_instance;
};

struct DetailedMemory {
  unsigned version = sizeof(DetailedMemory) | 2U << 24;
  unsigned long long total = 0;
  unsigned long long reserved = 0;
  unsigned long long free = 0;
  unsigned long long used = 0;
};

struct Utilization {
  unsigned gpu;
  unsigned memory;
};

constexpr unsigned recovery_action_field = 230;
enum class Recovery : unsigned { none, reset, reboot, drain_peers, drain_and_reset };

struct Field {
  unsigned id;
  unsigned scope;
  long long time;
  long long latency;
  unsigned type;
  Status status;
  // A union, of which a small number fills the first bytes.
  unsigned long long value;
};

enum class ErrorType : unsigned { uncorrected = 1 };
enum class ErrorCounter : unsigned { since_driver_load = 0 };

using ListProcesses = Status (*)(Device, unsigned*, RunningProcess*);

// A function that the installed driver lacks stays null.
struct Api {
  Status (*init)() = nullptr;
  Status (*device_by_address)(const char*, Device*) = nullptr;
  Status (*device_by_uuid)(const char*, Device*) = nullptr;
  Status (*memory)(Device, Memory*) = nullptr;
  Status (*detailed_memory)(Device, DetailedMemory*) = nullptr;
  Status (*utilization)(Device, Utilization*) = nullptr;
  ListProcesses compute_processes = nullptr;
  ListProcesses graphics_processes = nullptr;
  Status (*ecc_errors)(Device, ErrorType, ErrorCounter, unsigned long long*) = nullptr;
  Status (*remapped_rows)(Device, unsigned*, unsigned*, unsigned*, unsigned*) = nullptr;
  Status (*fields)(Device, int, Field*) = nullptr;
  Status (*create_event_set)(EventSet*) = nullptr;
  Status (*register_events)(Device, unsigned long long, EventSet) = nullptr;
  Status (*wait_for_event)(EventSet, Event*, unsigned) = nullptr;
};

// Calls visit(function, symbol) for each member.
template <typename Visitor>
constexpr void for_each_function(Api& api, Visitor visit) {
  visit(api.init, "nvmlInit_v2");
  visit(api.device_by_address, "nvmlDeviceGetHandleByPciBusId_v2");
  visit(api.device_by_uuid, "nvmlDeviceGetHandleByUUID");
  visit(api.memory, "nvmlDeviceGetMemoryInfo");
  visit(api.detailed_memory, "nvmlDeviceGetMemoryInfo_v2");
  visit(api.utilization, "nvmlDeviceGetUtilizationRates");
  visit(api.compute_processes, "nvmlDeviceGetComputeRunningProcesses_v3");
  visit(api.graphics_processes, "nvmlDeviceGetGraphicsRunningProcesses_v3");
  visit(api.ecc_errors, "nvmlDeviceGetTotalEccErrors");
  visit(api.remapped_rows, "nvmlDeviceGetRemappedRows");
  visit(api.fields, "nvmlDeviceGetFieldValues");
  visit(api.create_event_set, "nvmlEventSetCreate");
  visit(api.register_events, "nvmlDeviceRegisterEvents");
  visit(api.wait_for_event, "nvmlEventSetWait_v2");
}

}  // namespace gpu_runner::health::nvml
