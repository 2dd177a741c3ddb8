// Hands out the node's GPUs, and its places for jobs without one. Pure logic: it touches no device,
// keeps no queue and reads no clock.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <set>
#include <vector>

#include "daemon/scheduler/pool.hpp"

namespace gpu_runner {

struct Lease {
  std::uint64_t id = 0;
  // Ascending positions in Machine::gpus, all of one model. Empty for a job without GPUs.
  std::vector<std::size_t> gpus;
};

enum class Availability { available, unavailable };

class Scheduler {
 public:
  // `cpu_jobs` is the setting: 0 derives the limit from the machine's CPUs.
  Scheduler(const Machine& machine, int cpu_jobs);

  // How many times in a row acquire(pool) would succeed now.
  [[nodiscard]] int capacity(const Pool& pool) const;
  [[nodiscard]] std::optional<Lease> acquire(const Pool& pool);
  // Releasing a lease a second time does nothing.
  void release(const Lease& lease);

  // An unavailable GPU, such as one that another process holds, goes into no new lease. A lease
  // that has it already is not affected.
  void set_availability(std::size_t gpu, Availability availability);
  [[nodiscard]] Availability availability(std::size_t gpu) const;
  [[nodiscard]] bool is_leased(std::size_t gpu) const;

  [[nodiscard]] std::vector<Gpu> gpus_of(const Lease& lease) const;

 private:
  struct GpuState {
    // The lease's id, or 0.
    std::uint64_t lease = 0;
    Availability availability = Availability::available;
  };

  // The GPUs that `pool` could get now, one list for each model.
  [[nodiscard]] std::vector<std::vector<std::size_t>> free_gpus(const Pool& pool) const;

  std::vector<Gpu> gpus_;
  std::vector<GpuState> states_;
  int cpu_job_limit_;
  std::set<std::uint64_t> cpu_leases_;
  std::uint64_t last_lease_ = 0;
};

}  // namespace gpu_runner
