// What the node and an agent tell each other about a job's kept caches.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "protocol/value/value.hpp"
#include "support/disk_room.hpp"

namespace gpu_runner::kept {

struct KeptSpec {
  // The names of the stacks that the job's home starts from. It adds to the first. None if nothing
  // is kept.
  std::vector<std::string> stacks;
  // The operator's, relative to the home.
  std::vector<std::string> folders;
  // Then it finds no entries, tools, compiler results or build cache, but adds them as usual.
  bool starts_cold = false;
  // The most that one job may add.
  DiskAmount most;
  // The supervisor fills these in: whether there are layers to mount, and why that failed.
  bool has_layers = false;
  std::string problem;
};

// How a job's steps have ended, as the exit status of its first process. A cancel is a failure
// here, and so is a success with unfinished work, such as a step that was allowed to fail.
enum class Ending { succeeded = 0, failed = 3 };

// Nothing if the process was killed, or could not write the job's end.
[[nodiscard]] std::optional<Ending> ending_of(int status);

// It sends conda's downloads to the home, wherever conda is installed.
constexpr std::string_view conda_settings = ".conda/condarc.d/gpu-runner.yml";

// The supervisor's last word, if the job has had a stack:
// {caches: [{name, hits, added, added_bytes}], warnings: [TEXT], had_entries,
// stacks: [{name, outdated: [KEY]}]}. The node is to evict those keys, which are in base64.
void write_report(const fs::path& job_folder, const Value& report);
// Null if there is none.
[[nodiscard]] Value read_report(const fs::path& job_folder);

}  // namespace gpu_runner::kept
