// Which of a job's folders a path of the job lies in, by its text alone.
#pragma once

#include <vector>

#include "agent/container/gate/host/bind_source.hpp"

namespace gpu_runner::gate {

// The one that lies deepest, or null.
[[nodiscard]] const JobPaths::Mapping* mapping_of(const JobView& job, const fs::path& path);
[[nodiscard]] const VolumeSpec* volume_of(const JobView& job, const fs::path& path);

[[nodiscard]] bool is_own(const JobView& job, const fs::path& path);
// What the runner shows the job for reading.
[[nodiscard]] bool is_lent(const JobView& job, const fs::path& path);

// Each has an owner of its own, and may be writable in a folder that is not.
[[nodiscard]] std::vector<fs::path> mounts_below(const JobView& job, const fs::path& folder);

}  // namespace gpu_runner::gate
