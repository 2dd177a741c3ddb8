// In which order the waiting jobs of several repositories are served. Pure logic.
//
// The share that has had the least GPU time for its weight goes first. Only the differences between
// shares count, and those are limited, so that the past holds nobody up for long.
#pragma once

#include <chrono>
#include <cstddef>
#include <map>
#include <string>
#include <utility>
#include <vector>

#include "config/settings.hpp"
#include "daemon/node/scheduler/lease_queue.hpp"

namespace gpu_runner {

// A [[share]], or one repository.
struct Share {
  // Empty while nobody knows whose the job will be.
  std::string name;
  int weight = 1;
  // 0 for no limit.
  int max_gpus = 0;
};

// For a repository by full_repository_name(), or for "".
[[nodiscard]] Share share_of(const std::vector<ShareSettings>& shares,
                             const std::string& repository);

struct JobOfShare {
  const Share* share = nullptr;
  int gpus = 0;
  // For how long it should have them. That counts from its start, or one share would get all the
  // free GPUs.
  Milliseconds lease{};
  // GPUs stand idle for it already, which would be in vain if it lost its place by a little.
  bool keeps_place = false;
  // Too few GPUs are in service for it, so its share's other jobs may pass it.
  bool is_stranded = false;
};

class ShareLedger {
 public:
  explicit ShareLedger(std::size_t node_gpus);

  // These jobs have had their GPUs since the last call. The node was contended if one share waited
  // for GPUs while another had some.
  void pass_time(const std::vector<JobOfShare>& on_gpus, bool is_contended, SchedulerTime now);

  // In GPU-seconds for each unit of its weight: how far it is ahead of a share that has had none.
  [[nodiscard]] double lead_of(const Share& share) const;
  // The same, with what its own among these jobs are about to take.
  [[nodiscard]] double standing_of(const Share& share, const std::vector<JobOfShare>& jobs) const;

  // Positions in `waiting`, which is oldest first, without the jobs that max_gpus holds back. A job
  // of no share keeps its position. So do the jobs without GPUs as a whole, which are served by how
  // many their share runs.
  [[nodiscard]] std::vector<std::size_t> order(const std::vector<JobOfShare>& running,
                                               const std::vector<JobOfShare>& waiting) const;

 private:
  struct Account {
    double lead = 0;
    SchedulerTime last_use;
  };

  double most_gpu_seconds_;
  std::map<std::string, Account> accounts_;
  SchedulerTime time_ = SchedulerTime::max();
};

}  // namespace gpu_runner
