// The part of a machine that the setting node.gpus gives to gpu-runner.
#pragma once

#include "config/settings.hpp"
#include "daemon/gpu/machine.hpp"
#include "support/files.hpp"

namespace gpu_runner {

// Moves the GPUs that `names` leaves out to Machine::other_gpus. A name is a PCI address or an id;
// without names all are kept.
[[nodiscard]] Result<Machine> keep_owned_gpus(Machine machine,
                                              const std::vector<std::string>& names);

// discover_machine(), then keep_owned_gpus().
[[nodiscard]] Result<Machine> discover_owned_machine(const fs::path& description,
                                                     const NodeSettings& node);

}  // namespace gpu_runner
