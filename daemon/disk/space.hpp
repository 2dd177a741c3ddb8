// The free space of the state folder's file system, and the limits that the settings put on it.
#pragma once

#include <cstdint>

#include "support/files.hpp"

namespace gpu_runner {

struct Settings;

struct DiskSpace {
  std::uint64_t free = 0;
  std::uint64_t min_free = 0;
  std::uint64_t budget = 0;
  // For each ccache store; 0 for none.
  std::uint64_t ccache_limit = 0;

  [[nodiscard]] bool is_low() const { return free < min_free; }
};

[[nodiscard]] DiskSpace measure_space(const fs::path& state_folder, const Settings& settings);

// Why no job is taken, and what to do.
[[nodiscard]] std::string describe_shortage(const fs::path& state_folder, const DiskSpace& space);

}  // namespace gpu_runner
