#include "daemon/node/scheduler/waiting_line.hpp"

#include <algorithm>
#include <iterator>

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
    const auto is_hindered = [&](const Goal& goal) {
      return scheduler_.hinders(pool, *goal.waiter->pool);
    };
    const auto is_delayed = [&](const Goal& goal) {
      return is_hindered(goal) && !ends_before(waiter, goal) && !leaves_room(pool, goal);
    };
    if (scheduler_.capacity(pool, waiter.load) == 0 || std::ranges::any_of(goals_, is_delayed)) {
      if (std::ranges::none_of(goals_, is_hindered) && scheduler_.can_serve(pool)) {
        goals_.push_back({&waiter, earliest_start(waiter)});
      }
      return false;
    }
    if (auto allocation = scheduler_.acquire(pool, waiter.load)) {
      running_.push_back({std::move(*allocation), end_of(waiter, now_)});
    }
    return true;
  }

  // Whether GPUs stand idle for the job that admit() has just refused. On demand, the jobs that
  // have started use them meanwhile.
  [[nodiscard]] bool drains_for(const Waiter& waiter) const {
    return !goals_.empty() && goals_.back().waiter == &waiter && !waiter.pool->on_demand &&
           scheduler_.has_free_gpu_for(*waiter.pool);
  }

  static Time end_of(const Waiter& waiter, Time start) {
    return waiter.run_time ? start + waiter.run_time->usual : Time::min();
  }

 private:
  // A job that the node drains towards.
  struct Goal {
    const Waiter* waiter = nullptr;
    Time start;
  };

  // Supposes that every job whose end is unknown ends at once.
  Time earliest_start(const Waiter& waiter) {
    std::ranges::sort(running_, {}, &Running::end);
    Scheduler future = scheduler_;
    future.recall_lent_gpus();
    Time start = now_;
    for (const Running& job : running_) {
      if (future.capacity(*waiter.pool, waiter.load) > 0) break;
      future.release(job.allocation);
      start = std::max(start, job.end);
    }
    return start;
  }

  [[nodiscard]] bool ends_before(const Waiter& waiter, const Goal& goal) const {
    return waiter.run_time && now_ + waiter.run_time->longest < goal.start;
  }

  // Supposes that neither this job ends, nor any whose end is unknown. GPUs on demand may be taken
  // at any time.
  [[nodiscard]] bool leaves_room(const Pool& pool, const Goal& goal) const {
    Scheduler future = scheduler_;
    if (goal.start == now_ || pool.on_demand || !future.acquire(pool)) return false;
    for (const Running& job : running_) {
      if (job.end > now_ && job.end <= goal.start) future.release(job.allocation);
    }
    return future.capacity(*goal.waiter->pool, goal.waiter->load) > 0;
  }

  Scheduler scheduler_;
  std::vector<Running> running_;
  Time now_;
  std::vector<Goal> goals_;
};

std::optional<Milliseconds> WaitingLine::Waiter::lease() const {
  if (!run_time || pool->gpus == 0) return std::nullopt;
  return std::chrono::ceil<Milliseconds>(run_time->usual * (pool->on_demand ? load.gpu_part : 1));
}

// Dozens of jobs run at once on demand. So with a fixed guess at their leases, a share with short
// or unknown ones would seem hours ahead.
JobOfShare WaitingLine::for_ledger(const Share& share, int gpus,
                                   std::optional<Milliseconds> lease) const {
  constexpr Milliseconds first_guess = std::chrono::minutes(30);
  return {&share, gpus, lease.value_or(usual_lease_.value_or(first_guess))};
}

std::vector<JobOfShare> WaitingLine::running_jobs() const {
  std::vector<JobOfShare> running;
  running.reserve(running_.size());
  for (const Running& job : running_) {
    running.push_back(for_ledger(job.share, job.gpus(), job.lease));
  }
  return running;
}

std::vector<JobOfShare> WaitingLine::jobs_on_gpus() const {
  std::vector<JobOfShare> on_gpus;
  for (const Running& job : running_) {
    const auto on_demand = on_demand_.find(job.allocation.slot.id);
    if (job.gpus() > 0 && (on_demand == on_demand_.end() || on_demand->second.is_leased)) {
      on_gpus.push_back(for_ledger(job.share, job.gpus(), job.lease));
    }
  }
  return on_gpus;
}

void WaitingLine::pass_time(Time now) {
  const std::vector<JobOfShare> on_gpus = jobs_on_gpus();
  const bool is_contended = std::ranges::any_of(waiting_, [&](const auto& entry) {
    const Waiter& waiter = entry.second;
    const auto is_another = [&](const JobOfShare& job) {
      return job.share->name != waiter.share.name;
    };
    return waiter.pool->gpus > 0 && !waiter.share.name.empty() &&
           std::ranges::any_of(on_gpus, is_another);
  });
  ledger_.pass_time(on_gpus, is_contended, now);
}

WaitingLine::Ticket WaitingLine::join(const Pool& pool, std::optional<RunTime> run_time,
                                      std::optional<Load> load, Share share) {
  waiting_[++last_ticket_] = {&pool, run_time, load ? *load : usual_load(pool), std::move(share)};
  const auto blend = [](auto before, auto next) {
    constexpr int weight = 8;
    return (before * (weight - 1) + next) / weight;
  };
  if (const auto lease = waiting_[last_ticket_].lease()) {
    usual_lease_ = blend(usual_lease_.value_or(*lease), *lease);
  }
  if (load && load->cpus && load->memory_bytes) {
    Load& usual = usual_loads_.try_emplace(pool.name, *load).first->second;
    usual = {blend(usual.gpu_part, load->gpu_part), blend(usual.cpus.value_or(0), *load->cpus),
             blend(usual.memory_bytes.value_or(0), *load->memory_bytes)};
  }
  return last_ticket_;
}

Load WaitingLine::usual_load(const Pool& pool) const {
  const auto found = usual_loads_.find(pool.name);
  return found == usual_loads_.end() ? Load() : found->second;
}

void WaitingLine::rejoin(Ticket ticket, const Pool& pool, std::optional<RunTime> run_time,
                         const Load& load, Share share) {
  waiting_[ticket] = {&pool, run_time, load, std::move(share)};
}

void WaitingLine::leave(Ticket ticket) {
  waiting_.erase(ticket);
}

std::vector<WaitingLine::Ticket> WaitingLine::order() const {
  std::vector<Ticket> tickets;
  std::vector<JobOfShare> waiting;
  for (const auto& [ticket, waiter] : waiting_) {
    tickets.push_back(ticket);
    JobOfShare& job =
        waiting.emplace_back(for_ledger(waiter.share, waiter.pool->gpus, waiter.lease()));
    job.keeps_place = ticket == draining_for_;
    job.is_stranded = waiter.share.max_gpus > 0 && !scheduler_.can_serve(*waiter.pool);
  }
  std::vector<Ticket> ordered;
  for (const std::size_t position : ledger_.order(running_jobs(), waiting)) {
    ordered.push_back(tickets[position]);
  }
  return ordered;
}

double WaitingLine::standing_of(const Share& share) const {
  return share.name.empty() ? 0 : ledger_.standing_of(share, running_jobs());
}

std::vector<WaitingLine::Ticket> WaitingLine::ready(Time now) {
  const std::vector<Ticket> ordered = order();
  held_back_ = waiting_.size() - ordered.size();
  std::vector<Ticket> tickets;
  Ticket draining_for = 0;
  Plan plan(*this, now);
  for (const Ticket ticket : ordered) {
    const Waiter& waiter = waiting_.at(ticket);
    if (plan.admit(waiter)) {
      tickets.push_back(ticket);
    } else if (draining_for == 0 && plan.drains_for(waiter)) {
      draining_for = ticket;
    }
  }
  if (tickets.empty() && draining_for != 0) draining_for_ = draining_for;
  return tickets;
}

// The line itself decides, on a copy whose clock jumps from one expected end to the next.
std::map<WaitingLine::Ticket, WaitingLine::Time> WaitingLine::forecast(Time now) const {
  constexpr int most_of_a_share = 32;
  constexpr int most = 128;
  std::map<Ticket, Time> starts;
  if (waiting_.empty()) return starts;
  WaitingLine future = *this;
  std::map<std::string, int> of_share;
  int all = 0;
  std::erase_if(future.waiting_, [&](const auto& entry) {
    return ++of_share[entry.second.share.name] > most_of_a_share || ++all > most;
  });
  for (Time time = now; !future.empty();) {
    for (const Ticket ticket : future.ready(time)) {
      if (!future.acquire(ticket, time)) continue;
      future.leave(ticket);
      starts[ticket] = time;
    }
    std::vector<Running> ending = future.running_;
    std::erase_if(ending, [&](const Running& job) { return job.end <= time; });
    if (ending.empty()) break;
    time = std::ranges::min_element(ending, {}, &Running::end)->end;
    future.pass_time(time);
    for (const Running& job : ending) {
      if (job.end == time) future.release(job.allocation);
    }
  }
  return starts;
}

int WaitingLine::capacity(const Pool& pool, Time now) const {
  const Waiter newcomer{.pool = &pool, .load = usual_load(pool)};
  const int most = scheduler_.capacity(pool, newcomer.load);
  if (most == 0 || waiting_.empty()) return most;
  Plan plan(*this, now);
  for (const Ticket ticket : order()) {
    plan.admit(waiting_.at(ticket));
  }
  int jobs = 0;
  while (plan.admit(newcomer)) {
    ++jobs;
  }
  return jobs;
}

std::optional<Allocation> WaitingLine::acquire(Ticket ticket, Time now) {
  const Waiter& waiter = waiting_.at(ticket);
  if (scheduler_.capacity(*waiter.pool, waiter.load) == 0) return std::nullopt;
  const std::vector<Ticket> ordered = order();
  const auto place = std::ranges::find(ordered, ticket);
  if (place == ordered.end()) return std::nullopt;
  Plan plan(*this, now);
  for (auto ahead = ordered.begin(); ahead != place; ++ahead) {
    plan.admit(waiting_.at(*ahead));
  }
  if (!plan.admit(waiter)) return std::nullopt;
  auto allocation = scheduler_.acquire(*waiter.pool, waiter.load);
  if (allocation) add_running(*allocation, Plan::end_of(waiter, now), waiter.share, waiter.lease());
  return allocation;
}

Allocation WaitingLine::take_over(const Pool& pool, Positions gpus, const std::vector<int>& cpus) {
  return add_running(scheduler_.take_over(pool, std::move(gpus), cpus));
}

Allocation WaitingLine::take_over_on_demand(const OnDemandClaim& claim, Positions gpus,
                                            const std::vector<int>& cpus) {
  return add_running(scheduler_.take_over_on_demand(claim, std::move(gpus), cpus));
}

const Allocation& WaitingLine::add_running(Allocation allocation, Time end, Share share,
                                           std::optional<Milliseconds> lease) {
  if (const auto& claim = allocation.slot.on_demand) {
    on_demand_[allocation.slot.id] = {.slot = allocation.slot.id,
                                      .gpus = claim->gpus,
                                      .is_leased = !allocation.gpus.positions.empty()};
  }
  running_.push_back({std::move(allocation), end, std::move(share), lease});
  return running_.back().allocation;
}

void WaitingLine::expect_end(std::uint64_t slot, Time end) {
  for (Running& job : running_) {
    if (job.allocation.slot.id == slot) job.end = end;
  }
}

bool WaitingLine::assign(std::uint64_t slot, const Share& share) {
  int own = 0;
  int gpus = 0;
  for (Running& job : running_) {
    if (job.allocation.slot.id == slot) {
      job.share = share;
      own = job.gpus();
    }
    if (job.share.name == share.name) gpus += job.gpus();
  }
  if (own == 0 || share.max_gpus == 0) return true;
  for (const auto& [ticket, waiter] : waiting_) {
    const bool counts = waiter.share.name == share.name && waiter.share.max_gpus > 0;
    if (counts && scheduler_.can_serve(*waiter.pool)) gpus += waiter.pool->gpus;
  }
  return gpus <= share.max_gpus;
}

void WaitingLine::release(const AllocatedSlot& slot) {
  scheduler_.release(slot);
  on_demand_.erase(slot.id);
  std::erase_if(running_, [&](const Running& job) { return job.allocation.slot.id == slot.id; });
}

void WaitingLine::release(const AllocatedGpus& gpus) {
  scheduler_.release(gpus);
  set_leased(gpus.slot, false);
}

void WaitingLine::release(const Allocation& allocation) {
  release(allocation.gpus);
  release(allocation.slot);
}

void WaitingLine::set_demand(std::uint64_t slot, const GpuDemand& demand, Time now) {
  OnDemandJob& job = on_demand_.at(slot);
  if (job.demand.wait != demand.wait) {
    job.waits_since = now;
    job.passed_over = 0;
  }
  job.demand = demand;
  job.told = now;
  set_leased(slot, job.is_leased);
}

void WaitingLine::set_leased(std::uint64_t slot, bool is_leased) {
  const auto found = on_demand_.find(slot);
  if (found == on_demand_.end()) return;
  OnDemandJob& job = found->second;
  job.is_leased = is_leased;
  scheduler_.set_demand(slot, job.demand.gpu_part,
                        job.waits() && job.demand.wait != GpuWait::outlook);
}

bool WaitingLine::has_waits_for_gpus() const {
  return std::ranges::any_of(on_demand_, [](const auto& job) { return job.second.waits(); });
}

GpusOfKind WaitingLine::describe(const GpuKind& kind) const {
  GpusOfKind gpus{.others = {{scheduler_.count_gpus(kind, Availability::lent)}},
                  .free = scheduler_.count_gpus(kind, Availability::available),
                  .crowded = is_crowded(kind)};
  const std::vector<JobOfShare> on_gpus = jobs_on_gpus();
  for (const Running& job : running_) {
    const AllocatedSlot& slot = job.allocation.slot;
    if (scheduler_.kind_of(slot.id) != &kind) continue;
    if (slot.on_demand) {
      OnDemandJob& each = gpus.jobs.emplace_back(on_demand_.at(slot.id));
      if (!each.waits()) continue;
      each.standing = ledger_.standing_of(job.share, on_gpus);
      each.share_has_gpus = std::ranges::any_of(
          on_gpus, [&](const JobOfShare& other) { return other.share->name == job.share.name; });
    } else {
      gpus.others.push_back({job.gpus(), job.end});
    }
  }
  return gpus;
}

std::vector<std::uint64_t> WaitingLine::ready_for_gpus(Time now) const {
  std::vector<std::uint64_t> slots;
  if (!has_waits_for_gpus()) return slots;
  for (const GpuKind& kind : scheduler_.kinds()) {
    std::ranges::copy(choose_jobs_to_go_on(describe(kind), now), std::back_inserter(slots));
  }
  return slots;
}

std::optional<WaitingLine::Time> WaitingLine::forecast_lease(std::uint64_t slot, Time now) const {
  const GpuKind* kind = scheduler_.kind_of(slot);
  return kind != nullptr ? expect_lease(describe(*kind), slot, now) : std::nullopt;
}

// A node cannot see the forge's queue, but it can tell that it has been nearly full for a while.
// Many jobs that come at once count too.
bool WaitingLine::is_crowded(const GpuKind& kind) const {
  constexpr double nearly_full = 0.75;
  constexpr std::size_t least_burst = 3;
  const auto usual = fullness_.find(&kind);
  if (usual != fullness_.end() && usual->second > nearly_full) return true;
  const std::size_t waiting = std::ranges::count_if(on_demand_, [&](const auto& job) {
    return job.second.waits() && scheduler_.kind_of(job.first) == &kind;
  });
  return waiting >= std::max(least_burst, kind.gpus.size() * 3 / 2);
}

std::optional<AllocatedGpus> WaitingLine::lease(std::uint64_t slot, Time now) {
  OnDemandJob& job = on_demand_.at(slot);
  auto gpus = scheduler_.lease(slot, job.demand.wait);
  if (!gpus) return std::nullopt;
  // The job's own time has stood still.
  job.told = now;
  set_leased(slot, true);
  const GpuKind* kind = scheduler_.kind_of(slot);
  for (auto& [other_slot, other] : on_demand_) {
    if (other.waits() && scheduler_.kind_of(other_slot) == kind) ++other.passed_over;
  }
  constexpr int leases_in_average = 16;
  fullness_[kind] += (scheduler_.fullness(*kind) - fullness_[kind]) / leases_in_average;
  return gpus;
}

void WaitingLine::let_go_on(std::uint64_t slot, Time now) {
  GpuDemand demand = on_demand_.at(slot).demand;
  demand.wait = GpuWait::none;
  set_demand(slot, demand, now);
}

}  // namespace gpu_runner
