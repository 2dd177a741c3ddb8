// Hands out slots and GPU leases as the scheduler decides, and makes the leases binding for other
// processes with the GPU locks.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <vector>

#include "config/settings.hpp"
#include "daemon/gpu/gpu_locks.hpp"
#include "daemon/gpu/health/lease_health.hpp"
#include "daemon/node/drains.hpp"
#include "daemon/node/scheduler/waiting_line.hpp"
#include "daemon/queue/queue.hpp"

namespace gpu_runner {

struct Orphan;

// A job's CPUs and memory, for its whole life. Given back when it is destroyed.
class Slot {
 public:
  Slot(const AllocatedSlot& slot, const PoolSettings& its_settings, std::function<void()> give_back)
      : id(slot.id),
        allotment(slot.allotment),
        settings(its_settings),
        give_back_(std::move(give_back)) {}
  Slot(const Slot&) = delete;
  Slot& operator=(const Slot&) = delete;
  ~Slot() { give_back_(); }

  const std::uint64_t id;
  const Allotment allotment;
  const PoolSettings& settings;

 private:
  std::function<void()> give_back_;
};

// One GPU or more, with their locks and their health. Given back when it is destroyed; if a job has
// had the GPUs, await health.hand_over() first.
class GpuLease {
 public:
  GpuLease(std::vector<Gpu> its_gpus, std::vector<Fd> locks, health::HealthPoller& poller,
           std::function<void()> give_back)
      : gpus(std::move(its_gpus)),
        health(poller, gpus),
        locks_(std::move(locks)),
        give_back_(std::move(give_back)) {}
  GpuLease(const GpuLease&) = delete;
  GpuLease& operator=(const GpuLease&) = delete;
  ~GpuLease();

  [[nodiscard]] std::vector<int> lock_descriptors() const;
  // For a lease that was taken over, whose locks have ended with its agent.
  void lock_again(const GpuLocks& locks);

  const std::vector<Gpu> gpus;
  health::LeaseHealth health;

 private:
  std::vector<Fd> locks_;
  std::function<void()> give_back_;
};

// What a job needs to start.
struct Room {
  std::unique_ptr<Slot> slot;
  // Null for a job without GPUs.
  std::unique_ptr<GpuLease> lease;
};

class Allocator {
 public:
  using Ticket = WaitingLine::Ticket;

  // `sources` is notified when a reservation is given back. `on_release` is called for any slot or
  // lease.
  Allocator(const Settings& settings, health::HealthPoller& poller, const Drains& drains,
            Notifier sources, std::function<void()> on_release);

  void stop_calling_back() {
    shared_->on_release = [] {};
  }

  [[nodiscard]] WaitingLine& line() { return shared_->line; }
  // Sources ask all the time, so this goes by the last look at the locks. Taking looks again.
  [[nodiscard]] int capacity(const Pool& pool);

  // Nothing until its turn has come. The ticket stays in the line.
  [[nodiscard]] std::optional<Room> take(Ticket ticket);
  // The same for a source.
  [[nodiscard]] Reservation reserve(Ticket ticket);
  // For a job that has no place in the line, and no recorded run time.
  [[nodiscard]] Reservation reserve(const Pool& pool);
  // For a job that an earlier daemon started. Its agent has the locks, if it still lives; otherwise
  // a GPU that another process has leased since is left out.
  [[nodiscard]] Room take_over(const Pool& pool, const Orphan& orphan);

  // Looks at the locks, and gives the number of GPUs that other processes hold.
  int find_foreign_leases();
  [[nodiscard]] bool is_foreign(std::size_t gpu) const;

 private:
  void update_availability();
  [[nodiscard]] std::optional<std::vector<Fd>> lock_all(const Positions& gpus);
  [[nodiscard]] Room hold(const Allocation& allocation, const Pool& pool, std::vector<Fd> locks);

  // A slot or lease may outlive this object, in a coroutine that the event loop destroys last.
  struct Shared {
    WaitingLine line;
    std::function<void()> on_release;
  };

  const Settings& settings_;
  health::HealthPoller& poller_;
  const Machine& machine_;
  const GpuLocks& locks_;
  const Drains& drains_;
  Notifier sources_;
  // For each GPU, as find_foreign_leases() last found it.
  std::vector<bool> foreign_;
  std::shared_ptr<Shared> shared_;
};

}  // namespace gpu_runner
