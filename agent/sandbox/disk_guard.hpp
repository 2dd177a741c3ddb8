// Finds out whether a job is the one that uses up the state disk, which all jobs need.
//
// While there is room, a look is one statvfs. As room runs short, the job's files are measured now
// and then, and their growth is compared with what the disk has lost in the same time. So a large
// job that has stopped growing is not blamed for its neighbour.
#pragma once

#include <chrono>
#include <cstdint>

#include "agent/sandbox/paths.hpp"
#include "agent/sandbox/user.hpp"

namespace gpu_runner {

class DiskGuard {
 public:
  using Clock = std::chrono::steady_clock;

  // Before the job starts.
  DiskGuard(const AgentSpec& spec, User user);

  [[nodiscard]] Clock::time_point next_look() const { return next_look_; }
  // Fails, once, if the job has to be stopped. Also marks a job that has filled any disk.
  [[nodiscard]] Result<> look();

 private:
  [[nodiscard]] std::int64_t measure_job() const;
  void mark() const;

  fs::path job_folder_;
  fs::path tree_;
  User user_;
  bool has_image_;
  // What is kept free for the other jobs.
  std::int64_t reserve_ = 0;
  // When the job was last measured.
  std::int64_t free_then_ = 0;
  std::int64_t used_then_ = 0;
  Clock::time_point next_look_;
};

}  // namespace gpu_runner
