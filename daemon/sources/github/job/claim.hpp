// The record that GitHub waits for a job's result, in STATE/github-jobs. A daemon holds its lock
// until the job is completed, so a record whose lock is free belongs to an orphan.
#pragma once

#include <optional>

#include "protocol/github/job/address.hpp"
#include "protocol/github/job/report.hpp"

namespace gpu_runner {

struct ClaimRecord {
  std::string forge_url;
  JobAddress address;
  // Of a job that has ended, without its steps.
  std::optional<Completion> completion;
  // NodeJob::id(), while it has not ended; else zero.
  std::int64_t node_job = 0;
};

// Everything here blocks on the disk.
class JobClaim {
 public:
  [[nodiscard]] static Result<JobClaim> create(const fs::path& state_folder,
                                               const ClaimRecord& record);
  // Locks those that nobody holds.
  [[nodiscard]] static std::vector<JobClaim> take_orphans(const fs::path& state_folder);

  [[nodiscard]] Result<ClaimRecord> read() const;
  // With mode 0600, because it holds the job token.
  [[nodiscard]] Result<> write(const ClaimRecord& record) const;
  void remove();

 private:
  JobClaim(fs::path stem, Fd lock) : stem_(std::move(stem)), lock_(std::move(lock)) {}

  // With ".json" the record, with ".lock" the lock.
  fs::path stem_;
  Fd lock_;
};

}  // namespace gpu_runner
