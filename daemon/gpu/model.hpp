// The short model names that labels are made of.
#pragma once

#include <cstddef>
#include <string>
#include <string_view>

#include "daemon/gpu/machine.hpp"

namespace gpu_runner {

// "nvidia" or "amd".
[[nodiscard]] std::string_view vendor_name(Vendor vendor);

// "NVIDIA H100 80GB HBM3" gives "h100", and "GeForce RTX 4070 Ti" "rtx4070ti". Empty if the name
// holds nothing but brands.
[[nodiscard]] std::string model_of_name(std::string_view name);

// Such as "AMD Instinct MI300X". Empty for a PCI device id outside the Instinct range.
[[nodiscard]] std::string instinct_name(unsigned device_id);

// The mode that splits an AMD card of this model into so many partitions: "dpx", "cpx".
[[nodiscard]] std::string partition_profile(std::string_view model, std::size_t partitions);

// The series that a model also answers to: "mi300" for "mi300x". Else the model itself.
[[nodiscard]] std::string model_family(std::string_view model);

}  // namespace gpu_runner
