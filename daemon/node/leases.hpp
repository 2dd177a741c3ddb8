// The scheduler's leases, made binding for other processes by the GPU locks.
#pragma once

#include <functional>
#include <memory>

#include "config/settings.hpp"
#include "daemon/gpu/gpu_locks.hpp"
#include "daemon/node/node.hpp"
#include "daemon/node/scheduler/waiting_line.hpp"

namespace gpu_runner {

struct Orphan;

// Given back when it is destroyed.
class HeldLease final : public Reservation {
 public:
  HeldLease(const Lease& lease, const Pool& its_pool, const PoolSettings& its_settings,
            std::vector<Gpu> its_gpus, std::vector<Fd> its_locks, std::function<void()> give_back)
      : id(lease.id),
        allotment(lease.allotment),
        pool(its_pool),
        settings(its_settings),
        gpus(std::move(its_gpus)),
        locks_(std::move(its_locks)),
        give_back_(std::move(give_back)) {}
  HeldLease(const HeldLease&) = delete;
  HeldLease& operator=(const HeldLease&) = delete;
  ~HeldLease() override;

  [[nodiscard]] std::vector<int> lock_descriptors() const;
  // For a lease that was taken over, whose locks have ended with its agent.
  void lock_again(const GpuLocks& locks);

  const std::uint64_t id;
  const Allotment allotment;
  const Pool& pool;
  const PoolSettings& settings;
  const std::vector<Gpu> gpus;

 private:
  std::vector<Fd> locks_;
  std::function<void()> give_back_;
};

class Leases {
 public:
  using Ticket = WaitingLine::Ticket;

  // `on_release` is called whenever a lease has been given back.
  Leases(const Machine& machine, const Settings& settings, const fs::path& state_folder,
         std::function<void()> on_release);

  void stop_calling_back() {
    shared_->on_release = [] {};
  }

  // Sources ask all the time, so this goes by the last look at the locks. Taking looks again.
  [[nodiscard]] int capacity(const Pool& pool);
  // For a job that has no place in the line, and no recorded run time. Null if there is no room.
  [[nodiscard]] std::unique_ptr<HeldLease> take(const Pool& pool);

  [[nodiscard]] WaitingLine& line() { return shared_->line; }
  // Null until its turn has come. The ticket stays in the line.
  [[nodiscard]] std::unique_ptr<HeldLease> take(Ticket ticket);

  // The lease of a job that an earlier daemon started. Its agent has the locks, if it still lives;
  // otherwise a GPU that another process has leased since is left out.
  [[nodiscard]] std::unique_ptr<HeldLease> take_over(const Pool& pool, const Orphan& orphan);

  // Looks at the locks, and gives the number of GPUs that other processes hold.
  int find_foreign_leases();
  [[nodiscard]] bool is_foreign(std::size_t gpu) const;

  // What a GPU's health, and whether another process has leased it, mean for new leases.
  std::function<Availability(std::size_t gpu, bool foreign)> availability;

 private:
  void update_availability();
  [[nodiscard]] std::optional<std::vector<Fd>> lock_all(const Lease& lease);
  [[nodiscard]] std::unique_ptr<HeldLease> hold(const Lease& lease, const Pool& pool,
                                                std::vector<Fd> locks);

  // A lease may outlive this object, in a coroutine that the event loop destroys last.
  struct Shared {
    WaitingLine line;
    std::function<void()> on_release;
  };

  const Machine& machine_;
  const Settings& settings_;
  GpuLocks locks_;
  // For each GPU, as find_foreign_leases() last found it.
  std::vector<bool> foreign_;
  std::shared_ptr<Shared> shared_;
};

}  // namespace gpu_runner
