#include "daemon/scheduler/scheduler.hpp"

#include <algorithm>

#include "daemon/scheduler/placement.hpp"

namespace gpu_runner {
namespace {

// Even a small machine runs a few at once: most such jobs wait more than they compute.
int default_cpu_jobs(int cpus) {
  constexpr int least = 4;
  constexpr int cpus_per_job = 8;
  return std::max(least, cpus / cpus_per_job);
}

}  // namespace

Scheduler::Scheduler(const Machine& machine, int cpu_jobs)
    : gpus_(machine.gpus),
      states_(gpus_.size()),
      cpu_job_limit_(cpu_jobs > 0 ? cpu_jobs : default_cpu_jobs(machine.cpus)) {}

int Scheduler::capacity(const Pool& pool) const {
  if (pool.gpus == 0) return cpu_job_limit_ - static_cast<int>(cpu_leases_.size());
  int jobs = 0;
  for (const auto& free : free_gpus(pool)) {
    jobs += static_cast<int>(free.size()) / pool.gpus;
  }
  return jobs;
}

std::optional<Lease> Scheduler::acquire(const Pool& pool) {
  if (pool.gpus == 0) {
    if (capacity(pool) == 0) return std::nullopt;
    cpu_leases_.insert(++last_lease_);
    return Lease{.id = last_lease_};
  }
  const auto count = static_cast<std::size_t>(pool.gpus);
  std::optional<GpuChoice> best;
  for (const auto& free : free_gpus(pool)) {
    if (free.size() < count) continue;
    auto placement = place(gpus_, free, count);
    if (!best || placement.cost < best->cost) best = std::move(placement);
  }
  if (!best) return std::nullopt;
  Lease lease{.id = ++last_lease_, .gpus = std::move(best->gpus)};
  for (const auto gpu : lease.gpus) {
    states_[gpu].lease = lease.id;
  }
  return lease;
}

void Scheduler::release(const Lease& lease) {
  cpu_leases_.erase(lease.id);
  for (auto& state : states_) {
    if (state.lease == lease.id) state.lease = 0;
  }
}

void Scheduler::set_availability(std::size_t gpu, Availability availability) {
  states_[gpu].availability = availability;
}

Availability Scheduler::availability(std::size_t gpu) const {
  return states_[gpu].availability;
}

bool Scheduler::is_leased(std::size_t gpu) const {
  return states_[gpu].lease != 0;
}

std::vector<Gpu> Scheduler::gpus_of(const Lease& lease) const {
  std::vector<Gpu> gpus(lease.gpus.size());
  std::ranges::transform(lease.gpus, gpus.begin(), [&](std::size_t gpu) { return gpus_[gpu]; });
  return gpus;
}

std::vector<std::vector<std::size_t>> Scheduler::free_gpus(const Pool& pool) const {
  std::vector<std::size_t> free;
  for (std::size_t gpu = 0; gpu < gpus_.size(); ++gpu) {
    const bool idle = !is_leased(gpu) && availability(gpu) == Availability::available;
    if (idle && takes_model(pool, gpus_[gpu].model)) free.push_back(gpu);
  }
  return group_by(gpus_, free, &Gpu::model);
}

}  // namespace gpu_runner
