// The part of NVIDIA's management library that we call, declared here so that the build needs no
// SDK. tests/fixtures/nvml checks it against NVIDIA's own header.
#pragma once

#include <array>

namespace gpu_runner::nvml {

enum class Status : unsigned {
  success = 0,
  no_permission = 4,
  driver_not_loaded = 9,
  function_not_found = 13,
  version_mismatch = 18,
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

enum class LinkState : unsigned { down = 0, up = 1 };
enum class LinkEnd : unsigned { gpu = 0, nvswitch = 2 };
constexpr unsigned most_links = 36;
constexpr unsigned mig_enabled = 1;

// Holds any name or UUID.
constexpr unsigned text_size = 96;

// A function that the installed driver lacks stays null.
struct Api {
  Status (*init)() = nullptr;
  Status (*shutdown)() = nullptr;
  const char* (*error_string)(Status) = nullptr;
  Status (*device_count)(unsigned*) = nullptr;
  Status (*device_at)(unsigned, Device*) = nullptr;
  Status (*link_state)(Device, unsigned, LinkState*) = nullptr;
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
};

// Calls visit(function, symbol) for each member.
template <typename Visitor>
constexpr void for_each_function(Api& api, Visitor visit) {
  visit(api.init, "nvmlInit_v2");
  visit(api.shutdown, "nvmlShutdown");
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
}

template <typename... Parameters, typename... Arguments>
Status call(Status (*function)(Parameters...), Arguments... arguments) {
  return function == nullptr ? Status::function_not_found : function(arguments...);
}

}  // namespace gpu_runner::nvml
