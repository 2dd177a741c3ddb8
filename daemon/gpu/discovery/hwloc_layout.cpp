#include "daemon/gpu/discovery/hwloc_layout.hpp"

#include <algorithm>
#include <map>
#include <memory>
#include <string_view>

#include "daemon/gpu/pci.hpp"

namespace gpu_runner::hwloc_layout {
namespace {

// A matrix lists a GPU by a device below its PCI device. It may also list switches and CPUs.
std::string card_of(hwloc_obj_t object) {
  const bool is_gpu = object != nullptr && object->type == HWLOC_OBJ_OS_DEVICE &&
                      object->parent->type == HWLOC_OBJ_PCI_DEVICE;
  return is_gpu ? address_of(object->parent) : "";
}

bool is_nvswitch(hwloc_obj_t object) {
  return object != nullptr && object->subtype != nullptr &&
         std::string_view(object->subtype) == "NVSwitch";
}

void add_links(hwloc_topology_t topology, const char* name, Fabric fabric,
               std::vector<CardLink>& links) {
  unsigned count = 1;
  hwloc_distances_s* found = nullptr;
  if (hwloc_distances_get_by_name(topology, name, &count, &found, 0) != 0 || count == 0) return;
  const auto release = [&](hwloc_distances_s* each) { hwloc_distances_release(topology, each); };
  const std::unique_ptr<hwloc_distances_s, decltype(release)> matrix(found, release);
  for (std::size_t row = 0; row < matrix->nbobjs; ++row) {
    const std::string from = card_of(matrix->objs[row]);
    for (std::size_t column = 0; column < matrix->nbobjs; ++column) {
      if (from.empty() || matrix->values[(row * matrix->nbobjs) + column] == 0) continue;
      auto* to = matrix->objs[column];
      links.push_back({is_nvswitch(to) ? Fabric::nvswitch : fabric, from, card_of(to)});
    }
  }
}

}  // namespace

std::string address_of(hwloc_obj_t pci_device) {
  const auto& pci = pci_device->attr->pcidev;
  return pci_address(pci.domain, pci.bus, pci.dev, pci.func);
}

// A device that hangs off the whole of a machine with several nodes is near none of them. Below a
// package, later nodes are further kinds of memory.
int numa_of(hwloc_topology_t topology, hwloc_obj_t pci_device) {
  const auto* place = hwloc_get_non_io_ancestor_obj(topology, pci_device);
  if (place->parent == nullptr && hwloc_bitmap_weight(place->nodeset) != 1) return -1;
  return hwloc_bitmap_first(place->nodeset);
}

// From the top, the bridges are the host's, a root port, and then a switch's upstream port.
std::string switch_of(hwloc_obj_t pci_device) {
  std::vector<hwloc_obj_t> bridges;
  for (auto* above = pci_device->parent; above->type == HWLOC_OBJ_BRIDGE; above = above->parent) {
    if (above->attr->bridge.upstream_type == HWLOC_OBJ_BRIDGE_PCI) bridges.push_back(above);
  }
  if (bridges.size() < 2) return "";
  const auto& pci = bridges[bridges.size() - 2]->attr->bridge.upstream.pci;
  return pci_address(pci.domain, pci.bus, pci.dev, pci.func);
}

std::vector<NumaNode> numa_nodes(hwloc_topology_t topology) {
  std::map<int, NumaNode> nodes;
  hwloc_obj_t object = nullptr;
  while ((object = hwloc_get_next_obj_by_type(topology, HWLOC_OBJ_NUMANODE, object)) != nullptr) {
    const int number = static_cast<int>(object->os_index);
    nodes[number] = {.number = number, .memory_bytes = object->attr->numanode.local_memory};
  }
  hwloc_obj_t last_core = nullptr;
  while ((object = hwloc_get_next_obj_by_type(topology, HWLOC_OBJ_PU, object)) != nullptr) {
    const auto node = nodes.find(hwloc_bitmap_first(object->nodeset));
    if (node == nodes.end()) continue;
    auto* core = hwloc_get_ancestor_obj_by_type(topology, HWLOC_OBJ_CORE, object);
    auto& cores = node->second.cores;
    if (core == nullptr || core != last_core || cores.empty()) cores.emplace_back();
    cores.back().push_back(static_cast<int>(object->os_index));
    last_core = core;
  }
  std::vector<NumaNode> ascending(nodes.size());
  std::ranges::transform(nodes, ascending.begin(), [](const auto& each) { return each.second; });
  return ascending;
}

std::vector<CardLink> links(hwloc_topology_t topology) {
  std::vector<CardLink> all;
  add_links(topology, "NVLinkBandwidth", Fabric::nvlink, all);
  add_links(topology, "XGMIBandwidth", Fabric::xgmi, all);
  return all;
}

}  // namespace gpu_runner::hwloc_layout
