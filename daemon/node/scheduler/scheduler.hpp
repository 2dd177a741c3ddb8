// Hands out the node's GPUs, CPUs and memory, and its places for jobs without a GPU. Pure logic: it
// touches no device, keeps no queue and reads no clock. A copy can try out what would happen.
#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <vector>

#include "daemon/node/scheduler/budget.hpp"

namespace gpu_runner {

// A job's CPUs and memory, and its place among the jobs that may run at once.
struct AllocatedSlot {
  std::uint64_t id = 0;
  Allotment allotment;
};

struct AllocatedGpus {
  std::uint64_t id = 0;
  // Ascending in Machine::gpus, and all of one kind. Empty for a job without GPUs.
  Positions positions;
};

// What a job starts with. The two are chosen together, to be near each other, but each can be
// released without the other.
struct Allocation {
  AllocatedSlot slot;
  AllocatedGpus gpus;
};

class Scheduler {
 public:
  // `cpu_jobs` is the setting: 0 derives the limit from the machine's CPUs.
  Scheduler(const Machine& machine, int cpu_jobs, HostShare host = {});

  // For a node that cannot keep its jobs apart.
  void run_one_at_a_time() { one_at_a_time_ = true; }

  // How many times in a row acquire(pool) would succeed now.
  [[nodiscard]] int capacity(const Pool& pool) const;
  [[nodiscard]] std::optional<Allocation> acquire(const Pool& pool);
  // For a job that runs already, whether or not there is room for it. The allotment stays empty.
  [[nodiscard]] Allocation take_over(const Pool& pool, Positions gpus,
                                     const std::vector<int>& cpus);
  // A second release does nothing.
  void release(const AllocatedSlot& slot);
  void release(const AllocatedGpus& gpus);
  void release(const Allocation& allocation);

  // Whether there would be room if all jobs had ended and all lent GPUs were back.
  [[nodiscard]] bool can_serve(const Pool& pool) const;
  // Whether a job of `pool` would take something that one of `waiting` is short of.
  [[nodiscard]] bool hinders(const Pool& pool, const Pool& waiting) const;

  // Only an available GPU goes into a new lease. A lease that has it already is not affected.
  void set_availability(std::size_t gpu, Availability availability);
  [[nodiscard]] Availability availability(std::size_t gpu) const;
  [[nodiscard]] bool is_leased(std::size_t gpu) const;
  void recall_lent_gpus();

  [[nodiscard]] std::vector<Gpu> gpus_of(const AllocatedGpus& allocated) const;

 private:
  struct GpuState {
    // The id of the AllocatedGpus, or 0.
    std::uint64_t lease = 0;
    Availability availability = Availability::available;
  };
  // What never changes, and all copies share.
  struct Layout {
    std::vector<Gpu> gpus;
    std::vector<GpuKind> kinds;
    Placer placer;
  };

  [[nodiscard]] Allocation enter(const Pool& pool, Positions gpus);
  [[nodiscard]] int room_for(const Pool& pool) const;
  [[nodiscard]] Positions free_gpus(const GpuKind& kind) const;
  [[nodiscard]] int free_places() const;
  [[nodiscard]] GpuChoice place(Positions free, std::size_t count) const;
  [[nodiscard]] Claim largest_claim(const Pool& pool) const;

  std::shared_ptr<const Layout> layout_;
  std::vector<GpuState> states_;
  Budget budget_;
  int cpu_job_limit_;
  bool one_at_a_time_ = false;
  // Those in use, and whether each is for a job without GPUs.
  std::map<std::uint64_t, bool> slots_;
  std::uint64_t last_id_ = 0;
};

}  // namespace gpu_runner
