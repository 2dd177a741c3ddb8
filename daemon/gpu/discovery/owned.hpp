// The part of a machine that the setting node.gpus gives to gpu-runner.
#pragma once

#include "config/settings.hpp"
#include "daemon/gpu/machine.hpp"
#include "support/files.hpp"

namespace gpu_runner {

// Whether discovery had trouble. Settings that count on more GPUs than it found are then no
// mistake, and must not keep the others from working.
[[nodiscard]] inline bool may_lack_gpus(const Machine& machine) {
  return !machine.warnings.empty();
}

// Moves the GPUs that `names` leaves out to Machine::other_gpus. A name is a PCI address or an id;
// without names all are kept. One that names no GPU is an error, unless GPUs may be missing.
[[nodiscard]] Result<Machine> keep_owned_gpus(Machine machine,
                                              const std::vector<std::string>& names);

// discover_machine(), then keep_owned_gpus(). A quarantined card that is gone gets a warning.
[[nodiscard]] Result<Machine> discover_owned_machine(const fs::path& description,
                                                     const NodeSettings& node,
                                                     const fs::path& state_folder);

}  // namespace gpu_runner
