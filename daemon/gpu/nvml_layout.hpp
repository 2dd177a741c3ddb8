// What the driver says about a card's NVLinks and MIG instances.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "daemon/gpu/links.hpp"
#include "daemon/gpu/nvml_api.hpp"

namespace gpu_runner::nvml {

[[nodiscard]] std::string address_of(const PciInfo& pci);

// Those that are up. None from a card or a driver that knows nothing of NVLink.
[[nodiscard]] std::vector<CardLink> read_links(const Api& api, Device device, const Gpu& card);

// Nothing unless the card is in MIG mode.
[[nodiscard]] std::optional<std::vector<Gpu>> read_mig_instances(
    const Api& api, Device device, const Gpu& card, std::vector<std::string>& warnings);

}  // namespace gpu_runner::nvml
