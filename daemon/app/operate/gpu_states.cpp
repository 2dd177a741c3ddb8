#include "daemon/app/operate/gpu_states.hpp"

#include <map>
#include <set>

#include "daemon/gpu/card.hpp"
#include "daemon/gpu/health/gpu_state.hpp"
#include "daemon/gpu/health/records.hpp"
#include "daemon/gpu/monitor/monitor.hpp"
#include "daemon/state/control_socket.hpp"
#include "daemon/state/drain_records.hpp"
#include "support/text.hpp"

namespace gpu_runner {
namespace {

using StatesById = std::map<std::string, ShownState>;

ShownState state_of_use(const Gpu& gpu, const health::GpuReading& reading,
                        const health::Records& records) {
  const health::GpuState state{.reading = reading};
  if (!state.is_clean()) return {"held", "used by " + state.describe_leftovers()};
  const auto level = records.idle_level(gpu.id).value_or(health::highest_idle_level(gpu));
  if (!health::is_far_above(level, gpu, reading)) return {"free", ""};
  return {"held", state.describe_leftovers() + " is in use, with no process to be seen"};
}

Task<> read_states(Executor executor, const Machine& machine, const GpuLocks& locks,
                   health::Records records, Milliseconds timeout, StatesById& states) {
  const auto cards = health::cards_of(machine.gpus);
  const auto take = [&](std::size_t card, health::CardReading reading) {
    reading.gpus.resize(cards[card].gpus.size());
    for (std::size_t place = 0; place < reading.gpus.size(); ++place) {
      const Gpu& gpu = cards[card].gpus[place];
      if (!reading.driver_error.empty()) {
        states[gpu.id] = {"unreachable", reading.driver_error};
      } else {
        states[gpu.id] = locks.is_locked(gpu) ? ShownState{"leased", ""}
                                              : state_of_use(gpu, reading.gpus[place], records);
      }
    }
  };
  health::Monitor monitor(executor, cards, timeout, take);
  for (std::size_t card = 0; card < cards.size(); ++card) {
    monitor.ask(card, health::Depth::routine);
  }
  while (states.size() < machine.gpus.size()) {
    co_await sleep_for(Milliseconds(5));
    monitor.tick();
  }
}

}  // namespace

std::vector<ShownState> find_gpu_states(const Machine& machine, const GpuLocks& locks,
                                        const fs::path& state_folder, Milliseconds driver_timeout) {
  if (machine.gpus.empty()) return {};
  StatesById told;
  const Value status = ask_daemon(state_folder, Object{{"command", "status"}}).value_or(Value());
  for (const Value& gpu : status["gpus"].array()) {
    told[gpu["id"].string()] = {gpu["state"].string(), gpu["detail"].string()};
  }
  const health::Records records(state_folder);
  if (status.is_null() && !machine.simulated) {
    run_loop([&](const Executor& executor) {
      return read_states(executor, machine, locks, records, driver_timeout, told);
    });
  }
  const auto quarantines = records.quarantines();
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
