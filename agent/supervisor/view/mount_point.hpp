// Mount points at any path of a sandbox, also where the host has none and must not get one.
#pragma once

#include "agent/common/system/mounts.hpp"
#include "support/files.hpp"

namespace gpu_runner {

// Like DetachedMount::attach(), but what is missing of `target` is made in the sandbox alone, for
// the owner of the nearest folder. If that folder is the host's, a folder in memory with the same
// entries takes its place. Call it after the host's private folders are hidden, and before the job
// starts.
[[nodiscard]] Result<> attach_anywhere(const DetachedMount& mount, const fs::path& target);

// Gives a file of the host other content for one job.

// By a read-only mount. It may be run if `mode` says so.
[[nodiscard]] Result<> cover_file(const fs::path& file, std::string_view content,
                                  mode_t mode = 0644);

}  // namespace gpu_runner
