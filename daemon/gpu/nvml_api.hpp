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

// Holds any name or UUID.
constexpr unsigned text_size = 96;

// A function that the installed driver lacks stays null.
struct Api {
  Status (*init)() = nullptr;
  Status (*shutdown)() = nullptr;
  const char* (*error_string)(Status) = nullptr;
  Status (*device_count)(unsigned*) = nullptr;
  Status (*device_at)(unsigned, Device*) = nullptr;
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
