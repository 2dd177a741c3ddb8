// The free space of the state folder's file system, and the limits that the settings put on it.
#pragma once

#include <cstdint>

#include "support/disk_room.hpp"

namespace gpu_runner {

struct Settings;

struct DiskSpace {
  DiskAmount free;
  // The settings give the bytes. The inodes follow from the file system's number.
  DiskAmount min_free;
  DiskAmount budget;
  // For each ccache store; 0 for none.
  std::int64_t ccache_limit = 0;
  // For all parked workspaces.
  std::int64_t max_parked = 0;
  std::int64_t image_budget = 0;

  [[nodiscard]] bool is_low() const {
    return free.bytes < min_free.bytes || free.inodes < min_free.inodes;
  }
};

[[nodiscard]] DiskSpace measure_space(const fs::path& state_folder, const Settings& settings);

// Why no job is taken, and what to do.
[[nodiscard]] std::string describe_shortage(const fs::path& state_folder, const DiskSpace& space);

}  // namespace gpu_runner
