// The files of an installed tool: whether a later job can use them, the paths that they hold, and
// how they travel between the worker and the tool service.
#pragma once

#include <chrono>
#include <vector>

#include "support/fd.hpp"
#include "support/files.hpp"

namespace gpu_runner::tools {

// An installer says that NAME/VERSION/ARCH is whole by making the file NAME/VERSION/ARCH.complete.
constexpr std::string_view marker_suffix = ".complete";

// Stands for the tool cache's path in what jobs without a sandbox keep, as each has another one.
constexpr std::string_view path_placeholder = "/gpu-runner-tool-cache";

struct StoredTool {
  // An index into JobIdentity::readable_levels.
  std::size_t level = 0;
  std::string folder;
};

// The stored folder of "NAME/VERSION/ARCH".
[[nodiscard]] std::string folder_of(std::string_view tool);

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

// A request is one message with a pipe for tar. The answer is one message too: `done`, or an error.
// After a tool that it sends, the worker says in a second message whether the copy counts.
constexpr std::string_view fetch_request = "fetch";
constexpr std::string_view done = "done";
void say(const Fd& channel, const Result<>& outcome);

enum class Direction { pack, unpack };
[[nodiscard]] Result<> run_tar(Direction direction, const fs::path& folder, const Fd& pipe,
                               const std::vector<std::string>& names = {});

}  // namespace gpu_runner::tools
