#include "daemon/node/scheduler/scheduler.hpp"

#include <algorithm>
#include <tuple>
#include <utility>

namespace gpu_runner {
namespace {

// Even a small machine runs a few at once: most such jobs wait more than they compute.
int default_cpu_jobs(int cpus) {
  constexpr int least = 4;
  constexpr int cpus_per_job = 8;
  return std::max(least, cpus / cpus_per_job);
}

// Takes the claim out of `rest` as often as it fits, up to `most` times, and says how often.
int deduct(Claim& rest, const Claim& claim, std::size_t most) {
  if (claim.cpus > 0) most = std::min(most, rest.cpus / claim.cpus);
  if (claim.memory_bytes > 0) most = std::min(most, rest.memory_bytes / claim.memory_bytes);
  rest.cpus -= most * claim.cpus;
  rest.memory_bytes -= most * claim.memory_bytes;
  return static_cast<int>(most);
}

bool fits(Claim rest, const Claim& claim) {
  return deduct(rest, claim, 1) == 1;
}

bool sets_its_size(const Pool& pool) {
  return pool.cpus > 0 || pool.memory_bytes > 0;
}

}  // namespace

Scheduler::Scheduler(const Machine& machine, int cpu_jobs, HostShare host)
    : layout_(
          std::make_shared<Layout>(Layout{machine.gpus, kinds_of(machine), Placer(machine.gpus)})),
      states_(machine.gpus.size()),
      budget_(machine, host),
      cpu_job_limit_(cpu_jobs > 0 ? cpu_jobs : default_cpu_jobs(machine.cpus)) {}

int Scheduler::capacity(const Pool& pool) const {
  if (!one_at_a_time_) return room_for(pool);
  return slots_.empty() ? std::min(room_for(pool), 1) : 0;
}

int Scheduler::room_for(const Pool& pool) const {
  Claim rest = budget_.free();
  if (pool.gpus == 0) return deduct(rest, budget_.claim(pool, nullptr), free_places());
  int jobs = 0;
  for (const GpuKind* kind : kinds_for(pool, layout_->kinds)) {
    jobs += deduct(rest, budget_.claim(pool, kind), free_gpus(*kind).size() / pool.gpus);
  }
  return jobs;
}

std::optional<Allocation> Scheduler::acquire(const Pool& pool) {
  if (capacity(pool) == 0) return std::nullopt;
  GpuChoice best;
  const GpuKind* best_kind = nullptr;
  for (const GpuKind* kind : kinds_for(pool, layout_->kinds)) {
    Positions free = free_gpus(*kind);
    if (std::cmp_less(free.size(), pool.gpus)) continue;
    if (!fits(budget_.free(), budget_.claim(pool, kind))) continue;
    GpuChoice choice = place(std::move(free), pool.gpus);
    if (best_kind != nullptr &&
        std::tie(best.cost, best.gpus) < std::tie(choice.cost, choice.gpus)) {
      continue;
    }
    best = std::move(choice);
    best_kind = kind;
  }
  Allocation made = enter(pool, std::move(best.gpus));
  made.slot.allotment = budget_.take(made.slot.id, pool, best_kind, made.gpus.positions);
  return made;
}

Allocation Scheduler::take_over(const Pool& pool, Positions gpus, const std::vector<int>& cpus) {
  std::erase_if(gpus, [&](std::size_t gpu) { return is_leased(gpu); });
  const auto kind = std::ranges::find_if(layout_->kinds, [&](const GpuKind& each) {
    return std::ranges::find_first_of(each.gpus, gpus) != each.gpus.end();
  });
  Allocation made = enter(pool, std::move(gpus));
  budget_.take_over(made.slot.id,
                    budget_.claim(pool, kind == layout_->kinds.end() ? nullptr : &*kind), cpus);
  return made;
}

Allocation Scheduler::enter(const Pool& pool, Positions gpus) {
  Allocation made{.slot = {++last_id_}, .gpus = {++last_id_, std::move(gpus)}};
  slots_[made.slot.id] = pool.gpus == 0;
  for (const auto gpu : made.gpus.positions) {
    states_[gpu].lease = made.gpus.id;
  }
  return made;
}

void Scheduler::release(const AllocatedSlot& slot) {
  slots_.erase(slot.id);
  budget_.give_back(slot.id);
}

void Scheduler::release(const AllocatedGpus& gpus) {
  for (auto& state : states_) {
    if (state.lease == gpus.id) state.lease = 0;
  }
}

void Scheduler::release(const Allocation& allocation) {
  release(allocation.gpus);
  release(allocation.slot);
}

bool Scheduler::can_serve(const Pool& pool) const {
  const auto is_there = [&](std::size_t gpu) {
    return availability(gpu) != Availability::unavailable;
  };
  const auto has_enough = [&](const GpuKind* kind) {
    return std::ranges::count_if(kind->gpus, is_there) >= pool.gpus;
  };
  return pool.gpus == 0 || std::ranges::any_of(kinds_for(pool, layout_->kinds), has_enough);
}

bool Scheduler::hinders(const Pool& pool, const Pool& waiting) const {
  if (one_at_a_time_) return true;
  if (pool.gpus == 0 && waiting.gpus == 0 && free_places() <= 1) return true;
  const auto ours = kinds_for(pool, layout_->kinds);
  const auto theirs = kinds_for(waiting, layout_->kinds);
  if (std::ranges::find_first_of(ours, theirs) != ours.end()) return true;
  // Shares in proportion to different GPUs always fit side by side.
  if (!sets_its_size(pool) && !sets_its_size(waiting)) return false;
  const auto collide = [](std::uint64_t one, std::uint64_t other, std::uint64_t free) {
    return one > 0 && other > 0 && one + other > free;
  };
  const Claim one = largest_claim(pool);
  const Claim other = largest_claim(waiting);
  return collide(one.cpus, other.cpus, budget_.free().cpus) ||
         collide(one.memory_bytes, other.memory_bytes, budget_.free().memory_bytes);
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

void Scheduler::recall_lent_gpus() {
  for (auto& state : states_) {
    if (state.availability == Availability::lent) state.availability = Availability::available;
  }
}

std::vector<Gpu> Scheduler::gpus_of(const AllocatedGpus& allocated) const {
  std::vector<Gpu> gpus(allocated.positions.size());
  std::ranges::transform(allocated.positions, gpus.begin(),
                         [&](std::size_t gpu) { return layout_->gpus[gpu]; });
  return gpus;
}

Positions Scheduler::free_gpus(const GpuKind& kind) const {
  Positions free = kind.gpus;
  std::erase_if(free, [&](std::size_t gpu) {
    return is_leased(gpu) || availability(gpu) != Availability::available;
  });
  return free;
}

int Scheduler::free_places() const {
  const auto is_without_gpus = [](const auto& slot) { return slot.second; };
  return cpu_job_limit_ - static_cast<int>(std::ranges::count_if(slots_, is_without_gpus));
}

// GPUs whose CPUs a build has taken are the second choice, if others are as well connected.
GpuChoice Scheduler::place(Positions free, std::size_t count) const {
  GpuChoice best = layout_->placer.place(free, count);
  const auto is_far = [&](std::size_t gpu) { return !budget_.has_cpus_near(gpu); };
  if (std::ranges::none_of(best.gpus, is_far)) return best;
  std::erase_if(free, is_far);
  if (free.size() < count) return best;
  GpuChoice near = layout_->placer.place(free, count);
  return near.cost.spread <= best.cost.spread ? near : best;
}

Claim Scheduler::largest_claim(const Pool& pool) const {
  const auto kinds = kinds_for(pool, layout_->kinds);
  return budget_.claim(pool,
                       kinds.empty() ? nullptr : std::ranges::min(kinds, {}, &GpuKind::one_in));
}

}  // namespace gpu_runner
