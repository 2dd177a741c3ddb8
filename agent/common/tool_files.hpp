// The files of an installed tool: whether a later job can use them, and the paths that they hold.
#pragma once

#include <chrono>
#include <vector>

#include "support/files.hpp"

namespace gpu_runner::tools {

// As the kernel stamps files, which is a few milliseconds behind the usual clock.
using FileTime = std::chrono::nanoseconds;
[[nodiscard]] FileTime file_time_now();

// Each "NAME/VERSION/ARCH" that has a marker.
[[nodiscard]] std::vector<std::string> list_tools(const fs::path& tool_cache);

struct Installation {
  fs::path tool_cache;
  std::string tool;
  // When the step began that is taken to have installed it.
  FileTime step_start{};
  // Whether other steps have run since, so that even a new mode may not be the installer's work.
  bool other_steps_ran = false;
  // Every path under which steps see the tool cache, and other folders that end with the job.
  std::vector<fs::path> tool_cache_paths;
  std::vector<fs::path> job_folders;
};

// Fails, saying why, unless the tool stands alone and is as it was when that step made its marker.
[[nodiscard]] Result<> check_installation(const Installation& installation);

// In the links and text files below `folder`. Fails if a program holds the path.
[[nodiscard]] Result<> replace_path(const fs::path& folder, std::string_view from,
                                    std::string_view to);

// Returns when all below `folder` is on the disk.
[[nodiscard]] Result<> flush_files(const fs::path& folder);

}  // namespace gpu_runner::tools
