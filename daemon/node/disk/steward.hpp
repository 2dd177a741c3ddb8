// Keeps a node's state folder within its budget, and knows when the disk is too full for a job.
#pragma once

#include <string>

#include "daemon/node/disk/space.hpp"
#include "protocol/async/task.hpp"

namespace gpu_runner {

class DiskBudget {
 public:
  DiskBudget(fs::path state_folder, const Settings& settings);

  // As of the last look(); empty while there is room.
  [[nodiscard]] const std::string& shortage() const { return shortage_; }

  // Measures the free space, and logs a change. True if a shortage has ended.
  bool look();

  // Collects garbage, unless some process has lately. A shortage shortens that pause.
  Task<> tidy();
  // The next tidy() does not heed the pause.
  void hurry() { hurried_ = true; }

 private:
  [[nodiscard]] bool take_turn() const;

  fs::path state_folder_;
  const Settings& settings_;
  std::string shortage_;
  bool tidying_ = false;
  bool hurried_ = false;
};

// For a command that runs jobs at once: evicts if the disk is short, and fails if it stays so.
[[nodiscard]] Result<> make_room(const fs::path& state_folder, const Settings& settings);

}  // namespace gpu_runner
