// The host's private files and folders that a package manager may want to write, such as its locks.
#pragma once

#include <vector>

#include "support/files.hpp"

namespace gpu_runner {

// `base` shows the file system that the host has at `point`. The results are relative to both, and
// none lies in a folder of `left_out`. One that is missed is no leak: it stays unreadable.
[[nodiscard]] std::vector<fs::path> find_private_files(const fs::path& base, const fs::path& point,
                                                       const std::vector<fs::path>& left_out);

}  // namespace gpu_runner
