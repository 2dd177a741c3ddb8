// What GitHub has handed a runner for one job, and the pending job that keeps it for the next
// daemon.
#pragma once

#include <string>
#include <vector>

#include "daemon/forge/docket.hpp"
#include "daemon/forge/github/account.hpp"
#include "protocol/github/job/message.hpp"
#include "support/time.hpp"

namespace gpu_runner {

struct Assignment {
  // The job message. Its messageType chooses between the run service and the pool's calls.
  Value message;
  // The messageType of the broker's or pool's envelope, for a message that lacks its own.
  std::string envelope_type;
  // The body of RunnerJobRequest, to complete a job whose message lacks its facts.
  Value offer;
  Timestamp taken;
  StoredRunner runner;
  // The job's pool, if its labels chose another than the runner's.
  std::string other_pool;

  [[nodiscard]] JobAddress address() const;
};

// One that an earlier daemon took and did not complete.
struct LeftJob {
  Assignment assignment;
  PendingJob pending;
};

// Whose pending jobs a registration's are.
[[nodiscard]] std::string pending_job_owner(const Registration& registration);

[[nodiscard]] Result<PendingJob> store_assignment(const fs::path& state_folder,
                                                  std::string_view owner,
                                                  const Assignment& assignment);
// Oldest first. A pending job that cannot be used is logged, and left as it is.
[[nodiscard]] std::vector<LeftJob> list_left_jobs(const fs::path& state_folder,
                                                  std::string_view owner);

}  // namespace gpu_runner
