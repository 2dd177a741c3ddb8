// Evicts what was least recently used, until the state folder keeps to its limits.
#pragma once

#include <ctime>
#include <string>
#include <vector>

#include "agent/common/engine/image_store.hpp"
#include "daemon/node/disk/disk_budget.hpp"
#include "support/disk_room.hpp"

namespace gpu_runner {

// What the state folder holds, in the pieces in which it can be evicted.
struct StoredItem {
  enum class Form {
    guarded_folder,  // with a use lock
    plain,           // a file or folder that may go at any moment
    job,
    // The files of the ccache store at `path` that were last used in the minute up to `last_use`.
    ccache_minute,
    image,  // within a budget of its own
    kept,   // shown, but outside the budget
  };

  // For people: "mirror", "ccache", "logs".
  std::string kind;
  Form form = Form::plain;
  fs::path path;
  DiskAmount size;
  std::time_t last_use = 0;
  engine::StoredImage stored_image;
};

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
