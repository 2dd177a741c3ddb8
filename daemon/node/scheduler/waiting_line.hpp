// Who may start now. Jobs start in the order that the shares give, and the node drains towards the
// first that has no room; a later one goes ahead only if that should not delay it. Pure logic.
#pragma once

#include <chrono>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "daemon/node/scheduler/lease_queue.hpp"
#include "daemon/node/scheduler/scheduler.hpp"
#include "daemon/node/scheduler/shares.hpp"

namespace gpu_runner {

// What a job's last runs say about its next.
struct RunTime {
  // When others may count on it to end.
  std::chrono::milliseconds usual{};
  // What it must have time for to go ahead of another job.
  std::chrono::milliseconds longest{};
};

class RunHistory {
 public:
  // The oldest run is forgotten once there are ten.
  void add(std::chrono::milliseconds run);

  // A run that failed may have been cut short, so it is worth adding only then.
  [[nodiscard]] bool is_outlasted_by(std::chrono::milliseconds run) const;

  // Oldest first.
  [[nodiscard]] const std::vector<std::chrono::milliseconds>& runs() const { return runs_; }
  // Nothing before the first run.
  [[nodiscard]] std::optional<RunTime> estimate() const;

 private:
  std::vector<std::chrono::milliseconds> runs_;
};

class WaitingLine {
 public:
  using Time = SchedulerTime;
  using Ticket = std::uint64_t;

  explicit WaitingLine(Scheduler scheduler)
      : scheduler_(std::move(scheduler)), ledger_(scheduler_.count_gpus()) {}

  // For the GPUs' availability. Allocations go through the line.
  [[nodiscard]] Scheduler& scheduler() { return scheduler_; }
  [[nodiscard]] const Scheduler& scheduler() const { return scheduler_; }
  [[nodiscard]] const ShareLedger& ledger() const { return ledger_; }

  // Counts the GPU time since the last call. Call it before any GPUs change hands.
  void pass_time(Time now);

  // `pool` must last until leave(). Without a load, it counts like the pool's recent jobs.
  [[nodiscard]] Ticket join(const Pool& pool, std::optional<RunTime> run_time,
                            std::optional<Load> load = {}, Share share = {});
  void leave(Ticket ticket);
  // Takes up the place that the ticket had.
  void rejoin(Ticket ticket, const Pool& pool, std::optional<RunTime> run_time, const Load& load,
              Share share);
  [[nodiscard]] bool has(Ticket ticket) const { return waiting_.contains(ticket); }
  [[nodiscard]] const Pool& pool_of(Ticket ticket) const { return *waiting_.at(ticket).pool; }
  [[nodiscard]] Load load_of(Ticket ticket) const {
    return has(ticket) ? waiting_.at(ticket).load : Load();
  }
  [[nodiscard]] bool empty() const { return waiting_.empty(); }

  // As they are served, without those that max_gpus holds back.
  [[nodiscard]] std::vector<Ticket> order() const;
  // The shares with less go first.
  [[nodiscard]] double standing_of(const Share& share) const;
  // How many jobs max_gpus held back at the last ready().
  [[nodiscard]] std::size_t held_back() const { return held_back_; }
  // Those that may all start now, in that order.
  [[nodiscard]] std::vector<Ticket> ready(Time now);
  // When jobs would start if all took their usual time and no others came. It lacks those that wait
  // for a job whose end is unknown, and those far back in the line.
  [[nodiscard]] std::map<Ticket, Time> forecast(Time now) const;
  // How many jobs without a recorded run time could join and start now.
  [[nodiscard]] int capacity(const Pool& pool, Time now) const;

  // Nothing unless the ticket is ready(). It keeps its place until leave().
  [[nodiscard]] std::optional<Allocation> acquire(Ticket ticket, Time now);
  // As Scheduler::take_over().
  [[nodiscard]] Allocation take_over(const Pool& pool, Positions gpus,
                                     const std::vector<int>& cpus);
  [[nodiscard]] Allocation take_over_on_demand(const OnDemandClaim& claim, Positions gpus,
                                               const std::vector<int>& cpus);
  // For a slot that was taken before its job was known.
  void expect_end(std::uint64_t slot, Time end);
  // The same. Says whether the job is within its share's max_gpus, behind those that wait.
  bool assign(std::uint64_t slot, const Share& share);
  void release(const AllocatedSlot& slot);
  void release(const AllocatedGpus& gpus);
  void release(const Allocation& allocation);

  // For the slot of a job with GPUs on demand: what its agent has just said.
  void set_demand(std::uint64_t slot, const GpuDemand& demand, Time now);
  [[nodiscard]] bool has_jobs_on_demand() const { return !on_demand_.empty(); }
  [[nodiscard]] bool has_waits_for_gpus() const;
  // The slots that may all go on now.
  [[nodiscard]] std::vector<std::uint64_t> ready_for_gpus(Time now) const;
  // For one of those: the first if it waits for GPUs, and the second if only for the outlook.
  [[nodiscard]] std::optional<AllocatedGpus> lease(std::uint64_t slot, Time now);
  void let_go_on(std::uint64_t slot, Time now);
  // For one that waits: when enough leases should have ended for it and those that came before.
  [[nodiscard]] std::optional<Time> forecast_lease(std::uint64_t slot, Time now) const;

 private:
  class Plan;

  struct Waiter {
    const Pool* pool = nullptr;
    std::optional<RunTime> run_time;
    Load load;
    Share share;

    // Nothing without a history.
    [[nodiscard]] std::optional<Milliseconds> lease() const;
  };
  struct Running {
    Allocation allocation;
    // In the past if it is unknown, as it is again once the job is overdue.
    Time end = Time::min();
    Share share;
    std::optional<Milliseconds> lease;

    [[nodiscard]] int gpus() const {
      const auto& claim = allocation.slot.on_demand;
      return claim ? claim->gpus : static_cast<int>(allocation.gpus.positions.size());
    }
  };

  [[nodiscard]] Load usual_load(const Pool& pool) const;
  [[nodiscard]] bool is_crowded(const GpuKind& kind) const;
  const Allocation& add_running(Allocation allocation, Time end = Time::min(), Share share = {},
                                std::optional<Milliseconds> lease = {});
  [[nodiscard]] JobOfShare for_ledger(const Share& share, int gpus,
                                      std::optional<Milliseconds> lease) const;
  [[nodiscard]] std::vector<JobOfShare> running_jobs() const;
  [[nodiscard]] std::vector<JobOfShare> jobs_on_gpus() const;
  [[nodiscard]] GpusOfKind describe(const GpuKind& kind) const;
  void set_leased(std::uint64_t slot, bool is_leased);

  Scheduler scheduler_;
  ShareLedger ledger_;
  std::map<Ticket, Waiter> waiting_;
  std::vector<Running> running_;
  // By slot.
  std::map<std::uint64_t, OnDemandJob> on_demand_;
  // For each kind of GPU: a moving average of Scheduler::fullness() over its last leases.
  std::map<const GpuKind*, double> fullness_;
  // By pool: a moving average over its jobs that have a history.
  std::map<std::string, Load> usual_loads_;
  // The same over all pools with GPUs.
  std::optional<Milliseconds> usual_lease_;
  Ticket last_ticket_ = 0;
  // As of the last ready(): the job for which GPUs stand idle, or 0.
  Ticket draining_for_ = 0;
  std::size_t held_back_ = 0;
};

}  // namespace gpu_runner
