// What hwloc knows: where this machine's PCI devices are, and whole machines from its XML.
#pragma once

#include <vector>

#include "daemon/gpu/machine.hpp"
#include "support/files.hpp"

namespace gpu_runner {

// Sets `pci_switch`, and `numa` for each GPU that is near exactly one NUMA node of this machine.
// Reads all of the PCI bus, which takes a while.
[[nodiscard]] Result<> locate_gpus(std::vector<Gpu>& gpus);

// The error is bad_input.
[[nodiscard]] Result<FoundGpus> read_hwloc_xml(const fs::path& file);

}  // namespace gpu_runner
