// Keeps a mirror quick and sound. Every fetch adds a pack, and every pack slows every reader.
//
// Merging only adds a pack and notes which ones it replaces, so it may run under any job and be
// killed at any moment. Those are removed later, when no job has the mirror. No object is dropped.
#pragma once

#include "support/files.hpp"

namespace gpu_runner {

// Needs no lock from the caller, and does nothing if another process is at it. It runs git.
[[nodiscard]] Result<> merge_packs(const fs::path& mirror);

// For one who has the mirror alone.
[[nodiscard]] Result<> remove_replaced_packs(const fs::path& mirror);

// For the holder of the lock: moves in the objects of `fresh`, a whole new mirror on the same disk,
// and removes the packs that fail their checksum. Jobs keep all that they could read before.
[[nodiscard]] Result<> mend_objects(const fs::path& mirror, const fs::path& fresh);

}  // namespace gpu_runner
