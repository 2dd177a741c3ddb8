#include "daemon/gpu/discovery/topology.hpp"

#include <hwloc.h>

#include <algorithm>
#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <tuple>

#include "support/text.hpp"

namespace gpu_runner {
namespace {

std::string address_of(hwloc_obj_t pci_device) {
  const auto& pci = pci_device->attr->pcidev;
  return pci_address(pci.domain, pci.bus, pci.dev, pci.func);
}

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

// -1 for a device that is near no single node.
// A device that hangs off the whole of a machine with several nodes is near none of them. Below a
// package, later nodes are further kinds of memory.
int numa_of(hwloc_topology_t topology, hwloc_obj_t pci_device) {
  const auto* place = hwloc_get_non_io_ancestor_obj(topology, pci_device);
  if (place->parent == nullptr && hwloc_bitmap_weight(place->nodeset) != 1) return -1;
  return hwloc_bitmap_first(place->nodeset);
}

// As for Gpu::pci_switch.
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

std::vector<NumaNode> read_numa_nodes(hwloc_topology_t topology) {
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

// Only a file from an hwloc with the vendors' plug-ins has any.
std::vector<CardLink> read_links(hwloc_topology_t topology) {
  std::vector<CardLink> all;
  add_links(topology, "NVLinkBandwidth", Fabric::nvlink, all);
  add_links(topology, "XGMIBandwidth", Fabric::xgmi, all);
  return all;
}

using Topology = std::unique_ptr<hwloc_topology, void (*)(hwloc_topology_t)>;

constexpr unsigned nvidia_vendor_id = 0x10de;
constexpr unsigned amd_vendor_id = 0x1002;

Result<Topology> new_topology() {
  hwloc_topology_t topology = nullptr;
  if (hwloc_topology_init(&topology) != 0) return fail_errno("cannot start hwloc");
  // A GPU may be next to memory that our own cgroup does not allow.
  hwloc_topology_set_flags(topology, HWLOC_TOPOLOGY_FLAG_INCLUDE_DISALLOWED);
  hwloc_topology_set_cache_types_filter(topology, HWLOC_TYPE_FILTER_KEEP_NONE);
  hwloc_topology_set_type_filter(topology, HWLOC_OBJ_PCI_DEVICE, HWLOC_TYPE_FILTER_KEEP_ALL);
  hwloc_topology_set_type_filter(topology, HWLOC_OBJ_BRIDGE, HWLOC_TYPE_FILTER_KEEP_ALL);
  return Topology(topology, hwloc_topology_destroy);
}

std::vector<hwloc_obj_t> pci_devices(const Topology& topology) {
  std::vector<hwloc_obj_t> devices;
  for (auto* device = hwloc_get_next_pcidev(topology.get(), nullptr); device != nullptr;
       device = hwloc_get_next_pcidev(topology.get(), device)) {
    devices.push_back(device);
  }
  return devices;
}

// The vendor's library and the runtimes each list a GPU below its PCI device, by these prefixes.
std::vector<hwloc_obj_t> listings(hwloc_obj_t device, std::string_view prefix) {
  std::vector<hwloc_obj_t> found;
  for (auto* child = device->io_first_child; child != nullptr; child = child->next_sibling) {
    const bool named = child->type == HWLOC_OBJ_OS_DEVICE && child->name != nullptr;
    if (named && std::string_view(child->name).starts_with(prefix)) found.push_back(child);
  }
  return found;
}

std::string first_info(const std::vector<hwloc_obj_t>& objects,
                       std::initializer_list<const char*> names) {
  for (const char* name : names) {
    for (auto* object : objects) {
      const char* value = hwloc_obj_get_info_by_name(object, name);
      if (value != nullptr && *value != '\0') return value;
    }
  }
  return "";
}

// A file that was made without the vendors' libraries has the PCI devices alone.
bool is_gpu(hwloc_obj_t device) {
  constexpr unsigned display_class = 0x03;
  constexpr unsigned accelerator_class = 0x12;
  const auto& pci = device->attr->pcidev;
  const unsigned base_class = pci.class_id >> 8;
  return (pci.vendor_id == nvidia_vendor_id || pci.vendor_id == amd_vendor_id) &&
         (base_class == display_class || base_class == accelerator_class);
}

Gpu describe_gpu(const Topology& topology, hwloc_obj_t device) {
  const bool is_amd = device->attr->pcidev.vendor_id == amd_vendor_id;
  const auto all = listings(device, "");
  auto name = is_amd ? instinct_name(device->attr->pcidev.device_id) : "";
  if (name.empty()) name = first_info(all, {"GPUModel"});
  if (name.empty()) name = first_info({device}, {"PCIDevice"});
  const auto memory_kib = parse_integer(
      first_info(all, {"RSMIVRAMSize", "CUDAGlobalMemorySize", "OpenCLGlobalMemorySize"}));
  const auto uuid = first_info(all, {"NVIDIAUUID", "AMDUUID"});
  const auto hive = first_info(all, {"XGMIHiveID"});
  return {.vendor = is_amd ? Vendor::amd : Vendor::nvidia,
          .model = model_of_name(name),
          .name = name,
          .pci = address_of(device),
          .numa = numa_of(topology.get(), device),
          .memory_bytes = static_cast<std::uint64_t>(memory_kib.value_or(0)) * kib,
          .uuid = is_amd && !uuid.empty() ? "GPU-" + uuid : uuid,
          .hive = hive == "0" ? "" : hive,
          .pci_switch = switch_of(device)};
}

// Adds the GPU, or its partitions, with the number that the vendor's library gave it as `index`.
void add_gpus(const Topology& topology, hwloc_obj_t device, std::vector<Gpu>& gpus) {
  Gpu gpu = describe_gpu(topology, device);
  const std::string_view library = gpu.vendor == Vendor::amd ? "rsmi" : "nvml";
  const auto listed = listings(device, library);
  if (listed.size() > 1) gpu.profile = partition_profile(gpu.model, listed.size());
  if (listed.empty()) gpus.push_back(gpu);
  for (auto* listing : listed) {
    gpu.index = static_cast<int>(parse_integer(listing->name + library.size()).value_or(0));
    if (listed.size() > 1) ++gpu.partition;
    gpus.push_back(gpu);
  }
}

// What hwloc itself refuses without a word, or crashes on.
Result<> check_xml(const fs::path& file, std::string_view text) {
  if (contains(text, "<topology version=\"3")) {
    return bad_input("{} has the format of hwloc 3; export it with lstopo --export-xml-flags v2",
                     file.string());
  }
  const bool is_version_2 = contains(text, "<topology version=\"2");
  for (const auto& tag : split(text, '<')) {
    if (!is_version_2 || !tag.starts_with("object") || !contains(tag, ">")) continue;
    for (const std::string set : {"cpuset=", "nodeset="}) {
      if (contains(tag, " " + set) == contains(tag, "complete_" + set)) continue;
      return bad_input("{0} has an object with only one of {1} and complete_{1}; give it both",
                       file.string(), set);
    }
  }
  return {};
}

}  // namespace

Result<> locate_gpus(std::vector<Gpu>& gpus) {
  TRY_ASSIGN(const Topology topology, new_topology());
  // These would call into GPU drivers, with no deadline. Sysfs tells all that is needed.
  for (const char* component :
       {"cuda", "gl", "levelzero", "nvml", "opencl", "pci", "rsmi", "x86"}) {
    hwloc_topology_set_components(topology.get(), HWLOC_TOPOLOGY_COMPONENTS_FLAG_BLACKLIST,
                                  component);
  }
  if (hwloc_topology_load(topology.get()) != 0) return fail_errno("hwloc cannot read the machine");
  for (auto* device : pci_devices(topology)) {
    const auto address = address_of(device);
    const int numa = numa_of(topology.get(), device);
    for (auto& gpu : gpus) {
      if (gpu.pci != address) continue;
      if (numa >= 0) gpu.numa = numa;
      gpu.pci_switch = switch_of(device);
    }
  }
  return {};
}

Result<FoundGpus> read_hwloc_xml(const fs::path& file) {
  const auto text = read_file(file);
  if (!text) return bad_input("--machine: {}", text.error().message);
  TRY(check_xml(file, *text));
  TRY_ASSIGN(const Topology topology, new_topology());
  hwloc_topology_set_type_filter(topology.get(), HWLOC_OBJ_OS_DEVICE, HWLOC_TYPE_FILTER_KEEP_ALL);
  const int size = static_cast<int>(text->size() + 1);
  if (hwloc_topology_set_xmlbuffer(topology.get(), text->c_str(), size) != 0 ||
      hwloc_topology_load(topology.get()) != 0) {
    return bad_input("{} is not an hwloc XML file; make one with: lstopo --whole-io machine.xml",
                     file.string());
  }
  FoundGpus found{.numa_nodes = read_numa_nodes(topology.get())};
  for (auto* device : pci_devices(topology)) {
    if (is_gpu(device)) add_gpus(topology, device, found.gpus);
  }
  join_cards(found.gpus, read_links(topology.get()));
  std::ranges::sort(found.gpus, {}, [](const Gpu& gpu) {
    return std::tie(gpu.vendor, gpu.index, gpu.pci, gpu.partition);
  });
  return found;
}

}  // namespace gpu_runner
