// Finds the GPUs and CPUs of this machine, or reads a description of another.
#pragma once

#include <chrono>

#include "daemon/gpu/machine.hpp"
#include "support/files.hpp"

namespace gpu_runner {

// `description` is an hwloc XML file, a folder that holds a KFD topology/, or empty for the real
// machine. Only a bad description is an error: trouble with a driver or a GPU becomes a warning,
// and those GPUs are left out. Blocks; a driver that hangs is given up after `driver_timeout`.
[[nodiscard]] Result<Machine> discover_machine(const fs::path& description,
                                               std::chrono::milliseconds driver_timeout);

}  // namespace gpu_runner
