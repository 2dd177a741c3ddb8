#include "daemon/gpu/discovery/kfd.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <charconv>
#include <initializer_list>
#include <map>
#include <set>

#include "daemon/gpu/machine.hpp"
#include "support/text.hpp"

namespace gpu_runner {
namespace {

// A file of "name number" lines. What it lacks reads as 0.
class Properties {
 public:
  static Result<Properties> read(const fs::path& folder) {
    TRY_ASSIGN(const auto text, read_file(folder / "properties", 64 * kib));
    Properties properties;
    for (const auto& line : split(text, '\n')) {
      const auto space = line.find(' ');
      if (space == std::string::npos) continue;
      auto& value = properties.values_[line.substr(0, space)];
      std::from_chars(line.data() + space + 1, line.data() + line.size(), value);
    }
    return properties;
  }

  std::uint64_t operator[](std::string_view name) const {
    const auto found = values_.find(name);
    return found == values_.end() ? 0 : found->second;
  }

 private:
  std::map<std::string, std::uint64_t, std::less<>> values_;
};

// By number, which is the order of the runtime and not that of the names.
using Nodes = std::map<std::uint64_t, Properties>;

// A GPU has one direct link to a CPU, usually its first. The dozens after it lead to other GPUs.
int nearest_cpu_node(const fs::path& folder, const Nodes& nodes) {
  for (const auto& name : list_folder(folder / "io_links")) {
    const auto link = Properties::read(folder / "io_links" / name);
    const auto peer = link ? nodes.find((*link)["node_to"]) : nodes.end();
    if (peer != nodes.end() && peer->second["cpu_cores_count"] > 0) {
      return static_cast<int>(peer->first);
    }
  }
  return -1;
}

constexpr std::uint64_t system_heap = 0;
constexpr std::uint64_t public_vram = 1;
constexpr std::uint64_t private_vram = 2;

std::uint64_t memory_of(const fs::path& folder, std::initializer_list<std::uint64_t> heaps) {
  std::uint64_t bytes = 0;
  for (const auto& name : list_folder(folder / "mem_banks")) {
    const auto bank = Properties::read(folder / "mem_banks" / name).value_or(Properties());
    if (std::ranges::count(heaps, bank["heap_type"]) > 0) bytes += bank["size_in_bytes"];
  }
  return bytes;
}

// 90010 is gfx90a.
std::string architecture(std::uint64_t version) {
  if (version == 0) return "";
  return fmt::format("gfx{}{:x}{:x}", version / 10000, version / 100 % 100, version % 100);
}

// From gfx940 on, a GPU can be split, and the function bits then hold the partition's number.
// On other GPUs they are a real PCI function, unless several nodes have one serial number.
bool is_partition(const Properties& node, const Nodes& nodes) {
  const auto version = node["gfx_target_version"];
  const bool splits = version >= 90400 && version < 100000;
  const auto is_sibling = [&](const auto& entry) {
    const Properties& other = entry.second;
    return &other != &node && other["simd_count"] != 0 && other["domain"] == node["domain"] &&
           other["location_id"] >> 3 == node["location_id"] >> 3 &&
           (splits || (node["unique_id"] != 0 && other["unique_id"] == node["unique_id"]));
  };
  return std::ranges::any_of(nodes, is_sibling);
}

Gpu read_gpu(const fs::path& folder, const Properties& node, const Nodes& nodes) {
  const auto location = static_cast<unsigned>(node["location_id"]);
  const unsigned function = location & 7;
  const bool partition = is_partition(node, nodes);
  const auto serial = node["unique_id"];
  auto name = instinct_name(static_cast<unsigned>(node["device_id"]));
  if (name.empty()) name = trim("AMD " + architecture(node["gfx_target_version"]));
  return {.vendor = Vendor::amd,
          .model = model_of_name(name),
          .name = name,
          .pci = pci_address(static_cast<unsigned>(node["domain"]), location >> 8 & 0xff,
                             location >> 3 & 0x1f, partition ? 0 : function),
          .partition = partition ? static_cast<int>(function) : -1,
          .numa = nearest_cpu_node(folder, nodes),
          .memory_bytes = memory_of(folder, {public_vram, private_vram}),
          .uuid = serial == 0 ? "" : fmt::format("GPU-{:016x}", serial),
          .devices = {fmt::format("/dev/dri/renderD{}", node["drm_render_minor"]), "/dev/kfd"},
          .hive = node["hive_id"] == 0 ? "" : std::to_string(node["hive_id"])};
}

// `cards` has the PCI address of each GPU's node.
void add_links(const fs::path& folder, const std::map<std::uint64_t, std::string>& cards,
               std::vector<CardLink>& links) {
  constexpr std::uint64_t xgmi = 11;
  for (const auto& name : list_folder(folder / "io_links")) {
    const auto link = Properties::read(folder / "io_links" / name).value_or(Properties());
    const auto from = cards.find(link["node_from"]);
    const auto to = cards.find(link["node_to"]);
    if (link["type"] != xgmi || from == cards.end() || to == cards.end()) continue;
    links.push_back({Fabric::xgmi, from->second, to->second});
  }
}

void add_gpus(const fs::path& folder, const Nodes& nodes, std::vector<Gpu>& gpus) {
  std::map<std::uint64_t, std::string> cards;
  for (const auto& [number, node] : nodes) {
    if (node["simd_count"] == 0) continue;
    gpus.push_back(read_gpu(folder / std::to_string(number), node, nodes));
    cards[number] = gpus.back().pci;
  }
  // The partitions of a card all have the same links, and those are thousands of files.
  std::set<std::string> seen;
  std::vector<CardLink> links;
  for (const auto& [number, card] : cards) {
    if (seen.insert(card).second) add_links(folder / std::to_string(number), cards, links);
  }
  join_cards(gpus, links);
  for (Gpu& gpu : gpus) {
    if (gpu.partition < 0) continue;
    gpu.profile = partition_profile(gpu.model, std::ranges::count(gpus, gpu.pci, &Gpu::pci));
  }
}

// The tree gives only the number of CPUs in each node, so they are numbered in a row.
std::vector<NumaNode> numa_nodes_of(const fs::path& folder, const Nodes& nodes) {
  constexpr std::uint64_t most_cpus = 1 << 12;
  std::vector<NumaNode> found;
  int next_cpu = 0;
  for (const auto& [number, node] : nodes) {
    if (node["cpu_cores_count"] == 0) continue;
    found.push_back({.number = static_cast<int>(number),
                     .memory_bytes = memory_of(folder / std::to_string(number), {system_heap})});
    while (found.back().cores.size() < std::min(node["cpu_cores_count"], most_cpus)) {
      found.back().cores.push_back({next_cpu++});
    }
  }
  return found;
}

// The runtime skips a GPU whose render node is missing, and numbers the others without it.
void keep_reachable(FoundGpus& found) {
  std::vector<std::string> forbidden;
  std::erase_if(found.gpus, [&](const Gpu& gpu) {
    for (const auto& device : gpu.devices) {
      if (::faccessat(AT_FDCWD, device.c_str(), R_OK | W_OK, AT_EACCESS) == 0) continue;
      if (errno != EACCES) {
        const auto cause = errno_text(errno);
        found.warnings.push_back(
            fmt::format("AMD GPU {} is left out: {}: {}", gpu.pci, device, cause));
        return true;
      }
      forbidden.push_back(device);
    }
    return false;
  });
  if (forbidden.empty()) return;
  found.warnings.push_back(fmt::format(
      "jobs of this user cannot open {}; add the user to the group that owns it", forbidden[0]));
}

}  // namespace

FoundGpus read_kfd_topology(const fs::path& topology) {
  const fs::path folder = topology / "nodes";
  FoundGpus found;
  Nodes nodes;
  for (const auto& name : list_folder(folder)) {
    const auto number = parse_integer(name);
    if (!number) continue;
    if (auto node = Properties::read(folder / name)) {
      nodes.emplace(*number, std::move(*node));
    } else {
      found.warnings.push_back("an AMD GPU is left out: " + node.error().message);
    }
  }
  add_gpus(folder, nodes, found.gpus);
  found.numa_nodes = numa_nodes_of(folder, nodes);
  return found;
}

FoundGpus find_amd_gpus() {
  FoundGpus found = read_kfd_topology("/sys/class/kfd/kfd/topology");
  keep_reachable(found);
  return found;
}

}  // namespace gpu_runner
