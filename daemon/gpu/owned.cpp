#include "daemon/gpu/owned.hpp"

#include <algorithm>

#include "daemon/gpu/discover.hpp"
#include "support/text.hpp"

namespace gpu_runner {
namespace {

bool is_named(const Gpu& gpu, const std::string& name) {
  return equals_ignoring_case(name, gpu.pci) || equals_ignoring_case(name, gpu.id) ||
         equals_ignoring_case(name, gpu.parent_uuid);
}

}  // namespace

Result<Machine> keep_owned_gpus(Machine machine, const std::vector<std::string>& names) {
  if (names.empty()) return machine;
  std::vector<std::string> addresses(machine.gpus.size());
  std::ranges::transform(machine.gpus, addresses.begin(), &Gpu::pci);
  for (const std::string& name : names) {
    if (std::ranges::any_of(machine.gpus, [&](const Gpu& gpu) { return is_named(gpu, name); })) {
      continue;
    }
    return bad_input("node.gpus names '{}', but this machine has {}; correct the setting", name,
                     addresses.empty() ? "no GPUs" : join(addresses, ", "));
  }
  for (Gpu& gpu : std::exchange(machine.gpus, {})) {
    const bool owned =
        std::ranges::any_of(names, [&](const std::string& name) { return is_named(gpu, name); });
    (owned ? machine.gpus : machine.other_gpus).push_back(std::move(gpu));
  }
  return machine;
}

Result<Machine> discover_owned_machine(const fs::path& description, const NodeSettings& node) {
  TRY_ASSIGN(Machine machine, discover_machine(description, node.driver_timeout));
  return keep_owned_gpus(std::move(machine), node.gpus);
}

}  // namespace gpu_runner
