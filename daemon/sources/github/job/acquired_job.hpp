// The life of one job that GitHub has handed over: it is run, reported and always completed.
#pragma once

#include <memory>
#include <string>

#include "daemon/node/node.hpp"
#include "protocol/github/job/services.hpp"

namespace gpu_runner {

struct Assignment {
  // The job message. Its messageType chooses between the run service and the pool's calls.
  Value message;
  // The messageType of the broker's or pool's envelope, for a message that lacks its own.
  std::string envelope_type;
  // From RunnerJobRequest, to complete a job whose message lacks them.
  std::string run_service_url;
  std::string runner_request_id;
  std::string billing_owner_id;
  PoolAccess pool_access;

  // Null to wait for GPUs, with the lease renewed meanwhile.
  std::unique_ptr<Reservation> reservation;
  std::string runner_name;
  // The registration's URL. It tells whose job a record of an orphan is.
  std::string forge_url;
  std::string ca_pem;
  // For every step, below the workflow's own: an imported runner's .env.
  Object variables;
};

class AcquiredJob {
 public:
  // `pool` is one of node.pools(). Nothing happens until run().
  AcquiredJob(Node& node, const Pool& pool, GitHubCaller caller, Assignment assignment);
  ~AcquiredJob();

  // Ends when the job's processes are gone and GitHub has its result, or can no longer be told.
  // Whatever is wrong with the message becomes the reason of a failed job. While the node is
  // stopping, a failing GitHub is waited for only briefly. It throws nothing.
  Task<Outcome> run();

  // For JobCancellation, whose `timeout` bounds the steps that still run. May be called at any
  // time, and again.
  void cancel(Milliseconds timeout);

  // The message's jobId, which JobCancellation names.
  [[nodiscard]] const std::string& id() const;
  // Whether it holds GPUs or a reservation, or waits for them. False while only reporting is left.
  [[nodiscard]] bool needs_node() const;

 private:
  class Life;
  std::unique_ptr<Life> life_;
};

// Completes as failed the jobs of `forge_url` that a daemon on this state folder took and did not
// live to complete. Jobs that this process runs are left alone, so it may run beside them. Await or
// spawn it once when the source starts; it ends soon after the node starts stopping.
Task<> complete_orphaned_jobs(Node& node, GitHubCaller caller, std::string forge_url);

}  // namespace gpu_runner
