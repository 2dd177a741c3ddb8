#include "daemon/node/scheduler/waiting_line.hpp"

#include <algorithm>

namespace gpu_runner {

void RunHistory::add(std::chrono::milliseconds run) {
  constexpr std::size_t kept_runs = 10;
  if (runs_.size() == kept_runs) runs_.erase(runs_.begin());
  runs_.push_back(run);
}

bool RunHistory::is_outlasted_by(std::chrono::milliseconds run) const {
  return !runs_.empty() && run > std::ranges::max(runs_);
}

std::optional<RunTime> RunHistory::estimate() const {
  if (runs_.empty()) return std::nullopt;
  auto sorted = runs_;
  std::ranges::sort(sorted);
  // One run that hung must not keep the job out of every gap until it is forgotten.
  constexpr std::size_t runs_to_spare_one = 5;
  const std::size_t longest = sorted.size() - (sorted.size() < runs_to_spare_one ? 1 : 2);
  return RunTime{.usual = sorted[sorted.size() / 2], .longest = sorted[longest]};
}

// One walk down the line, on a copy of the scheduler.
//
// No job starves. The earliest start of a job that the node drains towards never moves back: what
// goes ahead of it is either expected to end by then, or leaves it room. Once that time has passed,
// nothing that hinders it starts at all.
class WaitingLine::Plan {
 public:
  Plan(const WaitingLine& line, Time now)
      : scheduler_(line.scheduler_), running_(line.running_), now_(now) {}

  // Says whether the next in line starts now.
  bool admit(const Waiter& waiter) {
    const Pool& pool = *waiter.pool;
    const auto is_hindered = [&](const Goal& goal) { return scheduler_.hinders(pool, *goal.pool); };
    const auto is_delayed = [&](const Goal& goal) {
      return is_hindered(goal) && !ends_before(waiter, goal) && !leaves_room(pool, goal);
    };
    if (scheduler_.capacity(pool) == 0 || std::ranges::any_of(goals_, is_delayed)) {
      if (std::ranges::none_of(goals_, is_hindered) && scheduler_.can_serve(pool)) {
        goals_.push_back({&pool, earliest_start(pool)});
      }
      return false;
    }
    if (auto allocation = scheduler_.acquire(pool)) {
      running_.push_back({std::move(*allocation), end_of(waiter, now_)});
    }
    return true;
  }

  static Time end_of(const Waiter& waiter, Time start) {
    return waiter.run_time ? start + waiter.run_time->usual : Time::min();
  }

 private:
  // A job that the node drains towards.
  struct Goal {
    const Pool* pool = nullptr;
    Time start;
  };

  // Supposes that every job whose end is unknown ends at once.
  Time earliest_start(const Pool& pool) {
    std::ranges::sort(running_, {}, &Running::end);
    Scheduler future = scheduler_;
    future.recall_lent_gpus();
    Time start = now_;
    for (const Running& job : running_) {
      if (future.capacity(pool) > 0) break;
      future.release(job.allocation);
      start = std::max(start, job.end);
    }
    return start;
  }

  [[nodiscard]] bool ends_before(const Waiter& waiter, const Goal& goal) const {
    return waiter.run_time && now_ + waiter.run_time->longest < goal.start;
  }

  // Supposes that neither this job ends, nor any whose end is unknown.
  [[nodiscard]] bool leaves_room(const Pool& pool, const Goal& goal) const {
    Scheduler future = scheduler_;
    if (goal.start == now_ || !future.acquire(pool)) return false;
    for (const Running& job : running_) {
      if (job.end > now_ && job.end <= goal.start) future.release(job.allocation);
    }
    return future.capacity(*goal.pool) > 0;
  }

  Scheduler scheduler_;
  std::vector<Running> running_;
  Time now_;
  std::vector<Goal> goals_;
};

WaitingLine::Ticket WaitingLine::join(const Pool& pool, std::optional<RunTime> run_time) {
  waiting_[++last_ticket_] = {&pool, run_time};
  return last_ticket_;
}

void WaitingLine::rejoin(Ticket ticket, const Pool& pool, std::optional<RunTime> run_time) {
  waiting_[ticket] = {&pool, run_time};
}

void WaitingLine::leave(Ticket ticket) {
  waiting_.erase(ticket);
}

std::vector<WaitingLine::Ticket> WaitingLine::ready(Time now) const {
  std::vector<Ticket> tickets;
  Plan plan(*this, now);
  for (const auto& [ticket, waiter] : waiting_) {
    if (plan.admit(waiter)) tickets.push_back(ticket);
  }
  return tickets;
}

int WaitingLine::capacity(const Pool& pool, Time now) const {
  const int most = scheduler_.capacity(pool);
  if (most == 0 || waiting_.empty()) return most;
  Plan plan(*this, now);
  for (const auto& [ticket, waiter] : waiting_) {
    plan.admit(waiter);
  }
  const Waiter newcomer{.pool = &pool};
  int jobs = 0;
  while (plan.admit(newcomer)) {
    ++jobs;
  }
  return jobs;
}

std::optional<Allocation> WaitingLine::acquire(Ticket ticket, Time now) {
  const Waiter& waiter = waiting_.at(ticket);
  if (scheduler_.capacity(*waiter.pool) == 0) return std::nullopt;
  Plan plan(*this, now);
  for (auto ahead = waiting_.begin(); ahead->first != ticket; ++ahead) {
    plan.admit(ahead->second);
  }
  if (!plan.admit(waiter)) return std::nullopt;
  auto allocation = scheduler_.acquire(*waiter.pool);
  if (allocation) running_.push_back({*allocation, Plan::end_of(waiter, now)});
  return allocation;
}

Allocation WaitingLine::take_over(const Pool& pool, Positions gpus, const std::vector<int>& cpus) {
  running_.push_back({scheduler_.take_over(pool, std::move(gpus), cpus)});
  return running_.back().allocation;
}

void WaitingLine::expect_end(std::uint64_t slot, Time end) {
  for (Running& job : running_) {
    if (job.allocation.slot.id == slot) job.end = end;
  }
}

void WaitingLine::release(const AllocatedSlot& slot) {
  scheduler_.release(slot);
  std::erase_if(running_, [&](const Running& job) { return job.allocation.slot.id == slot.id; });
}

void WaitingLine::release(const Allocation& allocation) {
  release(allocation.gpus);
  release(allocation.slot);
}

}  // namespace gpu_runner
