// Tells the files that a job has added to a runner-made volume from those that other jobs keep
// there. All have one owner, and neither does a file's age tell: `sed -i` makes a new one.
#pragma once

#include <ctime>
#include <unordered_set>
#include <vector>

#include "agent/common/system/mounts.hpp"
#include "agent/contract/spec.hpp"
#include "support/walk.hpp"

namespace gpu_runner {

// A server's file system is not the node's, and a question to it may hang.
[[nodiscard]] bool is_on_own_disk(const HostSpec& spec, const fs::path& folder);

class VolumeAdditions {
 public:
  // Before the job starts. It lists the host's `folder`, which the job will have at `path`.
  VolumeAdditions(fs::path folder, fs::path path);

  [[nodiscard]] const fs::path& folder() const { return folder_; }
  [[nodiscard]] const fs::path& path() const { return path_; }

  // Has the kernel report each file that is written through the job's own mount of the folder.
  void watch(const DetachedMount& mount) const;
  // Call it often, as the kernel holds the reports until then, and after the job's last process.
  void read_reports();

  // Since the start, through whichever job.
  [[nodiscard]] DiskAmount growth() const { return tree_size(folder_) - first_size_; }
  // Of a file that was made since the start: whether it replaces none, and is surely this job's.
  [[nodiscard]] bool has(const FoundFile& file) const;

 private:
  [[nodiscard]] bool was_alone() const;

  fs::path folder_;
  fs::path path_;
  // With a shared lock, which later jobs see. Each job also sets its time, which earlier ones see.
  Fd visits_;
  std::timespec arrival_{};
  bool came_first_ = false;
  DiskAmount first_size_;
  // Hashes, sorted.
  std::vector<std::size_t> first_names_;
  Fd reports_;
  // Hashes of file handles.
  std::unordered_set<std::size_t> written_;
};

}  // namespace gpu_runner
