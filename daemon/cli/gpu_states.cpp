#include "daemon/cli/gpu_states.hpp"

#include <map>
#include <set>

#include "daemon/control/socket.hpp"
#include "daemon/health/card.hpp"
#include "daemon/health/records.hpp"
#include "daemon/store/drain_records.hpp"

namespace gpu_runner {

std::vector<ShownState> find_gpu_states(const Machine& machine, const GpuLocks& locks,
                                        const fs::path& state_folder) {
  if (machine.gpus.empty()) return {};
  std::map<std::string, ShownState> told;
  const Value status = ask_daemon(state_folder, Object{{"command", "status"}}).value_or(Value());
  for (const Value& gpu : status["gpus"].array()) {
    told[gpu["id"].string()] = {gpu["state"].string(), gpu["detail"].string()};
  }
  const auto quarantines = health::Records(state_folder).quarantines();
  const DrainMap drains = load_drains(state_folder);
  std::vector<ShownState> states;
  for (const Gpu& gpu : machine.gpus) {
    const auto quarantine = quarantines.find(health::card_id(gpu));
    const auto drain = drains.find(health::card_id(gpu));
    if (quarantine != quarantines.end()) {
      states.push_back({"quarantined", quarantine->second.reason});
    } else if (told.contains(gpu.id) && told[gpu.id].name != "free") {
      states.push_back(told[gpu.id]);
    } else if (drain != drains.end() && !locks.is_locked(gpu)) {
      states.push_back({"drained", drain->second.reason});
    } else {
      states.push_back({locks.is_locked(gpu) ? "leased" : "free", told[gpu.id].detail});
    }
  }
  return states;
}

std::string styled_gpu_state(const Terminal& terminal, const std::string& name) {
  if (name == "free") return terminal.styled(Style::green, name);
  if (name == "leased") return terminal.styled(Style::cyan, name);
  const bool sick = name == "quarantined" || name == "unreachable";
  return terminal.styled(sick ? Style::red : Style::yellow, name);
}

void print_gpu_details(const Terminal& terminal, const Machine& machine,
                       const std::vector<ShownState>& states) {
  std::set<std::string> lines;
  for (std::size_t gpu = 0; gpu < states.size(); ++gpu) {
    if (states[gpu].detail.empty()) continue;
    lines.insert(fmt::format("GPU {} is {}: {}", machine.gpus[gpu].pci, states[gpu].name,
                             states[gpu].detail));
  }
  for (const auto& line : lines) {
    terminal.print_line(terminal.sanitized(line));
  }
}

}  // namespace gpu_runner
