// Copies object files between repositories on this machine.
#pragma once

#include "support/files.hpp"

namespace gpu_runner::git {

// Both are "objects" folders. Adds to `target` the loose objects and packs that it lacks, those of
// the source's alternates too. Each appears whole and readable by all, by way of `scratch`, an
// existing folder on the target's disk. Hard links would be faster, but they change the source's
// link counts and let its owner rewrite the copy.
[[nodiscard]] Result<> copy_objects(const fs::path& source, const fs::path& target,
                                    const fs::path& scratch);

// The same for the "lfs/objects" folders of Git LFS.
[[nodiscard]] Result<> copy_lfs_objects(const fs::path& source, const fs::path& target,
                                        const fs::path& scratch);

}  // namespace gpu_runner::git
