// What a loaded hwloc topology says about nearness: NUMA nodes, PCIe switches and links.
#pragma once

#include <hwloc.h>

#include <string>
#include <vector>

#include "daemon/gpu/links.hpp"

namespace gpu_runner::hwloc_layout {

[[nodiscard]] std::string address_of(hwloc_obj_t pci_device);
// -1 for a device that is near no single node.
[[nodiscard]] int numa_of(hwloc_topology_t topology, hwloc_obj_t pci_device);
// As for Gpu::pci_switch.
[[nodiscard]] std::string switch_of(hwloc_obj_t pci_device);

[[nodiscard]] std::vector<NumaNode> numa_nodes(hwloc_topology_t topology);
// Only a file from an hwloc with the vendors' plug-ins has any.
[[nodiscard]] std::vector<CardLink> links(hwloc_topology_t topology);

}  // namespace gpu_runner::hwloc_layout
