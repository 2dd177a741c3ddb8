// The one spelling of a PCI address, by which all sources of GPUs are joined.
#pragma once

#include <fmt/core.h>

#include <string>

namespace gpu_runner {

[[nodiscard]] inline std::string pci_address(unsigned domain, unsigned bus, unsigned device,
                                             unsigned function) {
  return fmt::format("{:04x}:{:02x}:{:02x}.{:x}", domain, bus, device, function);
}

}  // namespace gpu_runner
