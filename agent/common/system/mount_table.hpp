// The mounts that this process sees.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "support/files.hpp"

namespace gpu_runner {

struct MountEntry {
  std::uint64_t id = 0;
  fs::path point;
  std::string type;
  std::string source;
  bool read_only = false;
};

// Also those that another mount covers. A mount comes after those above it in the tree.
[[nodiscard]] Result<std::vector<MountEntry>> read_mount_table();

// The id of the mount that `path` lies on. Asks no file server and triggers no automount.
[[nodiscard]] std::optional<std::uint64_t> mount_id_of(const fs::path& path);

}  // namespace gpu_runner
