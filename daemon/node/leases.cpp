#include "daemon/node/leases.hpp"

#include <sys/file.h>

#include <algorithm>
#include <chrono>

#include "daemon/loop/log.hpp"
#include "daemon/node/orphan.hpp"

namespace gpu_runner {
namespace {

using Clock = std::chrono::steady_clock;

WaitingLine make_line(const Machine& machine, const NodeSettings& node) {
  return WaitingLine(Scheduler(machine, node.cpu_jobs, {node.host_cpus, node.host_memory}));
}

}  // namespace

HeldLease::~HeldLease() {
  // Closing is not enough: an agent that was forked a moment ago has copies until it execs.
  for (const Fd& lock : locks_) {
    ::flock(lock.get(), LOCK_UN);
  }
  give_back_();
}

std::vector<int> HeldLease::lock_descriptors() const {
  std::vector<int> descriptors;
  descriptors.reserve(locks_.size());
  for (const Fd& lock : locks_) {
    descriptors.push_back(lock.get());
  }
  return descriptors;
}

void HeldLease::lock_again(const GpuLocks& locks) {
  if (!locks_.empty()) return;
  for (const Gpu& gpu : gpus) {
    if (auto lock = locks.try_lock(gpu).value_or(std::nullopt)) locks_.push_back(std::move(*lock));
  }
}

Leases::Leases(const Machine& machine, const Settings& settings, const fs::path& state_folder,
               std::function<void()> on_release)
    : machine_(machine),
      settings_(settings),
      locks_(machine, state_folder),
      foreign_(machine.gpus.size()),
      shared_(std::make_shared<Shared>(
          Shared{make_line(machine, settings.node), std::move(on_release)})) {
  if (locks_.warning()) log_warning("{}", *locks_.warning());
}

int Leases::capacity(const Pool& pool) {
  if (pool.gpus > 0) update_availability();
  return line().capacity(pool, Clock::now());
}

std::unique_ptr<HeldLease> Leases::take(const Pool& pool) {
  const Ticket ticket = line().join(pool, std::nullopt);
  auto lease = take(ticket);
  line().leave(ticket);
  return lease;
}

std::unique_ptr<HeldLease> Leases::take(Ticket ticket) {
  const Pool& pool = line().pool_of(ticket);
  if (pool.gpus > 0) find_foreign_leases();
  // Each failed round marks a GPU as unavailable, so this ends.
  while (const auto lease = line().acquire(ticket, Clock::now())) {
    auto locks = lock_all(*lease);
    if (!locks) {
      line().release(*lease);
      continue;
    }
    return hold(*lease, pool, std::move(*locks));
  }
  return nullptr;
}

std::unique_ptr<HeldLease> Leases::take_over(const Pool& pool, const Orphan& orphan) {
  const JobStart start = orphan.record.start.value_or(JobStart());
  Positions gpus;
  for (std::size_t gpu = 0; gpu < machine_.gpus.size(); ++gpu) {
    const bool had = std::ranges::count(start.gpus, machine_.gpus[gpu].id) > 0;
    if (had && (orphan.agent || !is_foreign(gpu))) gpus.push_back(gpu);
  }
  auto lease = hold(line().take_over(pool, std::move(gpus), start.cpus), pool, {});
  if (!orphan.agent) lease->lock_again(locks_);
  return lease;
}

std::unique_ptr<HeldLease> Leases::hold(const Lease& lease, const Pool& pool,
                                        std::vector<Fd> locks) {
  auto give_back = [weak = std::weak_ptr(shared_), lease] {
    const auto shared = weak.lock();
    if (!shared) return;
    shared->line.release(lease);
    shared->on_release();
  };
  return std::make_unique<HeldLease>(lease, pool, pool_settings(settings_, pool.name),
                                     line().scheduler().gpus_of(lease), std::move(locks),
                                     std::move(give_back));
}

int Leases::find_foreign_leases() {
  for (std::size_t gpu = 0; gpu < foreign_.size(); ++gpu) {
    foreign_[gpu] = is_foreign(gpu);
  }
  update_availability();
  return static_cast<int>(std::ranges::count(foreign_, true));
}

void Leases::update_availability() {
  for (std::size_t gpu = 0; gpu < foreign_.size(); ++gpu) {
    line().scheduler().set_availability(gpu, availability(gpu, foreign_[gpu]));
  }
}

bool Leases::is_foreign(std::size_t gpu) const {
  return !shared_->line.scheduler().is_leased(gpu) && locks_.is_locked(machine_.gpus[gpu]);
}

std::optional<std::vector<Fd>> Leases::lock_all(const Lease& lease) {
  std::vector<Fd> locks;
  for (const std::size_t gpu : lease.gpus) {
    auto lock = locks_.try_lock(machine_.gpus[gpu]);
    if (!lock)
      log_error("GPU {} cannot be leased: {}", machine_.gpus[gpu].pci, lock.error().message);
    if (!lock || !*lock) {
      shared_->line.scheduler().set_availability(gpu, Availability::unavailable);
      return std::nullopt;
    }
    locks.push_back(std::move(**lock));
  }
  return locks;
}

}  // namespace gpu_runner
