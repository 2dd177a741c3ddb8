#include "daemon/gpu/discovery/owned.hpp"

#include <algorithm>

#include "daemon/gpu/card.hpp"
#include "daemon/gpu/discovery/discover.hpp"
#include "daemon/gpu/health/records.hpp"
#include "support/text.hpp"

namespace gpu_runner {
namespace {

bool is_named(const Gpu& gpu, const std::string& name) {
  return equals_ignoring_case(name, gpu.pci) || equals_ignoring_case(name, gpu.id) ||
         equals_ignoring_case(name, gpu.parent_uuid);
}

// After a reboot, nothing else tells of a card that fell off the bus.
void note_missing_cards(Machine& machine, const fs::path& state_folder) {
  for (const auto& [card, quarantine] : health::Records(state_folder).quarantines()) {
    if (std::ranges::count(machine.gpus, card, health::card_id) > 0) continue;
    machine.warnings.push_back(
        fmt::format("GPU {0} is missing, and was quarantined: {1}; if it is gone for good, run "
                    "'gpu-runner gpus release {0}'",
                    card, quarantine.reason));
  }
}

}  // namespace

Result<Machine> keep_owned_gpus(Machine machine, const std::vector<std::string>& names) {
  if (names.empty()) return machine;
  std::vector<std::string> addresses(machine.gpus.size());
  std::ranges::transform(machine.gpus, addresses.begin(), &Gpu::pci);
  for (const std::string& name : names) {
    const auto has_name = [&](const Gpu& gpu) { return is_named(gpu, name); };
    if (may_lack_gpus(machine) || std::ranges::any_of(machine.gpus, has_name)) continue;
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

Result<Machine> discover_owned_machine(const fs::path& description, const NodeSettings& node,
                                       const fs::path& state_folder) {
  TRY_ASSIGN(Machine machine, discover_machine(description, node.driver_timeout));
  if (!machine.simulated) note_missing_cards(machine, state_folder);
  return keep_owned_gpus(std::move(machine), node.gpus);
}

}  // namespace gpu_runner
