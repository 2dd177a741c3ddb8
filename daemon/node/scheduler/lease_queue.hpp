// Which of the running jobs with hold = "use" go on now, on one kind of GPU. Pure logic.
//
// A wait inside a step can fail a job, and a wait before a step cannot. So GPUs are kept free for
// the steps that will need them, unless the node is crowded. Nothing here is a fixed time, so jobs
// of seconds are treated like jobs of hours.
#pragma once

#include <chrono>
#include <cstdint>
#include <optional>
#include <vector>

#include "agent/contract/gpu_plan.hpp"

namespace gpu_runner {

using SchedulerTime = std::chrono::steady_clock::time_point;

struct OnDemandJob {
  std::uint64_t slot = 0;
  int gpus = 0;
  GpuDemand demand;
  // The moment from which the demand's times count.
  SchedulerTime told;
  SchedulerTime waits_since;
  // How many leases others have had since then.
  int passed_over = 0;
  // By the node's account, which starts before the agent's and ends after it.
  bool is_leased = false;
  // Both only while it waits. The first is its share's.
  double standing = 0;
  bool share_has_gpus = false;

  [[nodiscard]] bool waits() const { return demand.wait != GpuWait::none && !is_leased; }
};

// GPUs that a job with hold = "job" has, or another runner.
struct HeldGpus {
  int gpus = 0;
  // In the past if it is unknown.
  SchedulerTime end = SchedulerTime::min();
};

struct GpusOfKind {
  std::vector<OnDemandJob> jobs;
  std::vector<HeldGpus> others;
  int free = 0;
  // More work waits than the GPUs can do, so none is kept idle for a step that may need it.
  bool crowded = false;
};

// Gives their slots. All but those that wait for the outlook get GPUs.
[[nodiscard]] std::vector<std::uint64_t> choose_jobs_to_go_on(const GpusOfKind& gpus,
                                                              SchedulerTime now);

// When the job in this slot would get its GPUs if all that wait were served in turn. Nothing if
// that depends on a lease whose end is unknown.
[[nodiscard]] std::optional<SchedulerTime> expect_lease(const GpusOfKind& gpus, std::uint64_t slot,
                                                        SchedulerTime now);

}  // namespace gpu_runner
