// The state of each GPU for the command line: from the daemon if one runs, and else from the
// locks, the stored quarantines and drains, and one reading that changes nothing.
#pragma once

#include "daemon/app/terminal.hpp"
#include "daemon/gpu/gpu_locks.hpp"
#include "support/time.hpp"

namespace gpu_runner {

struct ShownState {
  std::string name;
  // Its cause, or empty.
  std::string detail;
};

// In the order of Machine::gpus.
[[nodiscard]] std::vector<ShownState> find_gpu_states(const Machine& machine, const GpuLocks& locks,
                                                      const fs::path& state_folder,
                                                      Milliseconds driver_timeout);

[[nodiscard]] std::string styled_gpu_state(const Terminal& terminal, const std::string& name);

// A line for each card that has a detail.
void print_gpu_details(const Terminal& terminal, const Machine& machine,
                       const std::vector<ShownState>& states);

}  // namespace gpu_runner
