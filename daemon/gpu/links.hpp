// Turns the links that a source of GPUs has seen into each GPU's peers and hive.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "daemon/gpu/machine.hpp"

namespace gpu_runner {

// Between two cards, by PCI address. A link to an NVSwitch has no `to`.
struct CardLink {
  Fabric fabric = Fabric::none;
  std::string from;
  std::string to;
};

// Sets `fabric`, `peers` and `hive`. A hive that the source has named already stays one.
void join_cards(std::vector<Gpu>& gpus, const std::vector<CardLink>& links);

// "NVLink", "NVSwitch", "XGMI" or "PCIe".
[[nodiscard]] std::string_view fabric_name(Fabric fabric);

}  // namespace gpu_runner
