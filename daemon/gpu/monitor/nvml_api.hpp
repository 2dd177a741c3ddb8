// The part of NVIDIA's management library that we call, declared here so that the build needs no
// SDK. tests/fixtures/nvml checks it against NVIDIA's own header.
#pragma once

#include <array>

namespace gpu_runner::health::nvml {

enum class Status : unsigned {
  success = 0,
  no_permission = 4,
  device_not_found = 6,
  buffer_too_small = 7,
  too_little_power = 8,
  driver_not_loaded = 9,
  interrupt_trouble = 11,
  function_not_found = 13,
  gpu_lost = 15,
  reset_required = 16,
  version_mismatch = 18,
  unknown_error = 999,
};

struct DeviceHandle;
using Device = DeviceHandle*;

struct PciInfo {
  std::array<char, 16> legacy_bus_id;
  unsigned domain;
  unsigned bus;
  unsigned device;
  unsigned device_id;
  unsigned subsystem_id;
  std::array<char, 32> bus_id;
};

struct Memory {
  unsigned long long total;
  unsigned long long free;
  unsigned long long used;
};

enum class Enabled : unsigned { no = 0, yes = 1 };
enum class LinkEnd : unsigned { gpu = 0, nvswitch = 2 };
constexpr unsigned most_links = 36;
constexpr unsigned mig_enabled = 1;

// Holds any name or UUID.
constexpr unsigned text_size = 96;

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
enum class Recovery : unsigned { none, reset, reboot, drain_peers, drain_and_reset, recover_imex };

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

enum class FabricState : unsigned char { not_supported, not_started, in_progress, completed };

struct FabricInfo {
  std::array<unsigned char, 16> cluster{};
  Status status{};
  unsigned clique = 0;
  FabricState state{};
};

struct VersionedFabricInfo {
  unsigned version = sizeof(VersionedFabricInfo) | 2U << 24;
  std::array<unsigned char, 16> cluster{};
  Status status{};
  unsigned clique = 0;
  FabricState state{};
  unsigned health = 0;
};

enum class ErrorType : unsigned { uncorrected = 1 };
enum class ErrorCounter : unsigned { since_driver_load = 0 };

using ListProcesses = Status (*)(Device, unsigned*, RunningProcess*);

// A function that the installed driver lacks stays null.
struct Api {
  Status (*init)() = nullptr;
  const char* (*error_string)(Status) = nullptr;
  Status (*device_count)(unsigned*) = nullptr;
  Status (*device_at)(unsigned, Device*) = nullptr;
  Status (*link_state)(Device, unsigned, Enabled*) = nullptr;
  Status (*link_end)(Device, unsigned, LinkEnd*) = nullptr;
  Status (*link_pci_info)(Device, unsigned, PciInfo*) = nullptr;
  Status (*mig_mode)(Device, unsigned*, unsigned*) = nullptr;
  Status (*most_mig_devices)(Device, unsigned*) = nullptr;
  Status (*mig_device_at)(Device, unsigned, Device*) = nullptr;
  Status (*gpu_instance_id)(Device, unsigned*) = nullptr;
  Status (*compute_instance_id)(Device, unsigned*) = nullptr;
  Status (*name)(Device, char*, unsigned) = nullptr;
  Status (*uuid)(Device, char*, unsigned) = nullptr;
  Status (*pci_info)(Device, PciInfo*) = nullptr;
  Status (*minor_number)(Device, unsigned*) = nullptr;
  Status (*memory)(Device, Memory*) = nullptr;
  Status (*memory_node)(Device, unsigned*) = nullptr;
  Status (*persistence)(Device, Enabled*) = nullptr;
  Status (*fabric)(Device, FabricInfo*) = nullptr;
  Status (*versioned_fabric)(Device, VersionedFabricInfo*) = nullptr;
  Status (*device_by_address)(const char*, Device*) = nullptr;
  Status (*device_by_uuid)(const char*, Device*) = nullptr;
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
  visit(api.error_string, "nvmlErrorString");
  visit(api.device_count, "nvmlDeviceGetCount_v2");
  visit(api.device_at, "nvmlDeviceGetHandleByIndex_v2");
  visit(api.link_state, "nvmlDeviceGetNvLinkState");
  visit(api.link_end, "nvmlDeviceGetNvLinkRemoteDeviceType");
  visit(api.link_pci_info, "nvmlDeviceGetNvLinkRemotePciInfo_v2");
  visit(api.mig_mode, "nvmlDeviceGetMigMode");
  visit(api.most_mig_devices, "nvmlDeviceGetMaxMigDeviceCount");
  visit(api.mig_device_at, "nvmlDeviceGetMigDeviceHandleByIndex");
  visit(api.gpu_instance_id, "nvmlDeviceGetGpuInstanceId");
  visit(api.compute_instance_id, "nvmlDeviceGetComputeInstanceId");
  visit(api.name, "nvmlDeviceGetName");
  visit(api.uuid, "nvmlDeviceGetUUID");
  visit(api.pci_info, "nvmlDeviceGetPciInfo_v3");
  visit(api.minor_number, "nvmlDeviceGetMinorNumber");
  visit(api.memory, "nvmlDeviceGetMemoryInfo");
  visit(api.memory_node, "nvmlDeviceGetNumaNodeId");
  visit(api.persistence, "nvmlDeviceGetPersistenceMode");
  visit(api.fabric, "nvmlDeviceGetGpuFabricInfo");
  visit(api.versioned_fabric, "nvmlDeviceGetGpuFabricInfoV");
  visit(api.device_by_address, "nvmlDeviceGetHandleByPciBusId_v2");
  visit(api.device_by_uuid, "nvmlDeviceGetHandleByUUID");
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

template <typename... Parameters, typename... Arguments>
Status call(Status (*function)(Parameters...), Arguments... arguments) {
  return function == nullptr ? Status::function_not_found : function(arguments...);
}

}  // namespace gpu_runner::health::nvml
