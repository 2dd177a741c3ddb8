#include "daemon/node/pool_devices.hpp"

#include <sys/stat.h>

#include <algorithm>
#include <set>

#include "support/files.hpp"

namespace gpu_runner {
namespace {

// With those in /dev/dri that a lease does not need, such as card1, which reach the GPU as well.
// An AMD partition is no PCI device, and has its own beside its render node.
std::vector<fs::path> all_nodes_of(const Gpu& gpu) {
  std::vector<fs::path> nodes(gpu.devices.begin(), gpu.devices.end());
  std::vector<fs::path> devices{fs::path("/sys/bus/pci/devices") / gpu.pci};
  for (const fs::path& node : nodes) {
    devices.push_back("/sys/class/drm" / node.filename() / "device");
  }
  for (const fs::path& device : devices) {
    for (const auto& name : list_folder(device / "drm")) {
      nodes.push_back(fs::path("/dev/dri") / name);
    }
  }
  return nodes;
}

std::set<dev_t> numbers_of_other_gpus(const Machine& machine, const JobResources& resources) {
  std::set<dev_t> numbers;
  for (const auto* gpus : {&machine.gpus, &machine.other_gpus}) {
    for (const Gpu& gpu : *gpus) {
      if (std::ranges::count(resources.gpus, gpu.devices, &LeasedGpu::devices) > 0) continue;
      for (const auto& path : all_nodes_of(gpu)) {
        if (struct stat node{}; ::stat(path.c_str(), &node) == 0) numbers.insert(node.st_rdev);
      }
    }
  }
  return numbers;
}

void add_nodes(std::vector<std::string>& nodes, const fs::path& path,
               const std::set<dev_t>& withheld) {
  struct stat status{};
  if (::stat(path.c_str(), &status) != 0) return;
  if (S_ISCHR(status.st_mode) || S_ISBLK(status.st_mode)) {
    if (!withheld.contains(status.st_rdev)) nodes.push_back(path);
    return;
  }
  for (const auto& name : list_folder(path)) {
    std::error_code error;
    const bool may_loop = fs::is_symlink(path / name, error) && is_folder(path / name);
    if (!may_loop) add_nodes(nodes, path / name, withheld);
  }
}

}  // namespace

void add_devices(JobResources& resources, const Machine& machine, const PoolLimits& limits) {
  // Under WSL, GPUs have no nodes of their own, and are all behind this one.
  const auto has_no_node = [](const LeasedGpu& gpu) { return gpu.devices.empty(); };
  if (!machine.simulated && std::ranges::any_of(resources.gpus, has_no_node)) {
    add_nodes(resources.devices, "/dev/dxg", {});
  }
  if (limits.devices.empty()) return;
  const auto withheld = numbers_of_other_gpus(machine, resources);
  for (const auto& path : limits.devices) {
    add_nodes(resources.devices, fs::path(path).lexically_normal(), withheld);
  }
}

}  // namespace gpu_runner
