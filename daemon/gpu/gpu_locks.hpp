// One lock for each GPU, so that two processes on a node never lease the same one.
#pragma once

#include <optional>
#include <string>

#include "daemon/gpu/machine.hpp"
#include "support/files.hpp"

namespace gpu_runner {

class GpuLocks {
 public:
  // Real GPUs are locked in /run/lock/gpu-runner, for all users; simulated ones below the state
  // folder. Nothing is created before the first try_lock().
  GpuLocks(const Machine& machine, const fs::path& state_folder);

  // Gives nothing while the GPU is locked, by this process too. The lock is a flock(): it lasts
  // until every copy of the descriptor is closed, those that children inherited included.
  [[nodiscard]] Result<std::optional<Fd>> try_lock(const Gpu& gpu) const;

  // Creates nothing. A try_lock() at the same moment waits for the answer instead of failing.
  [[nodiscard]] bool is_locked(const Gpu& gpu) const;

  // Set when real GPUs are locked below the state folder, as this user cannot use /run/lock.
  [[nodiscard]] const std::optional<std::string>& warning() const { return warning_; }

 private:
  fs::path folder_;
  std::optional<std::string> warning_;
};

}  // namespace gpu_runner
