// Evicts what was least recently used, until the state folder keeps to its limits.
#pragma once

#include "daemon/node/disk/inventory.hpp"
#include "daemon/node/disk/space.hpp"

namespace gpu_runner {

enum class GcMode { evict, dry_run };

struct GcReport {
  std::vector<StoredItem> kept;
  std::vector<StoredItem> evicted;
  std::vector<std::string> problems;
};

// Passes over what a job is using. Several processes may call it at once. Blocks.
[[nodiscard]] GcReport collect_garbage(const fs::path& state_folder, const DiskSpace& space,
                                       GcMode mode);

}  // namespace gpu_runner
