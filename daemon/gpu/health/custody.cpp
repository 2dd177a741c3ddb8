#include "daemon/gpu/health/custody.hpp"

#include <algorithm>
#include <map>

#include "daemon/loop/log.hpp"

namespace gpu_runner::health {
namespace {

using namespace std::chrono_literals;

// A node that is stopping gives the driver this long.
StopCheck when_hurried(const Watch& watch) {
  return [&watch, late = after(2s)] { return watch.is_hurried() && late(); };
}

}  // namespace

Custody::Custody(Watch& watch, const std::vector<Gpu>& gpus) : watch_(watch), ward_(watch.ward()) {
  for (const Gpu& gpu : gpus) {
    gpus_.push_back(ward_.position_of(gpu));
    cards_.push_back(ward_.gpu_states[gpus_.back()].card);
  }
}

Task<Result<>> Custody::check(StopCheck give_up) {
  set_leased(true);
  ward_.reload();
  for (const std::size_t gpu : gpus_) {
    GpuState& state = ward_.gpu_states[gpu];
    const auto baseline = ward_.records.baseline(ward_.machine.gpus[gpu].id);
    if (baseline && !state.debt) state.debt = {*baseline, Clock::now()};
  }
  co_await watch_.look(cards_, give_up);
  if (all_fit() && !watch_.settings().probe.empty()) co_await probe_all(give_up);
  watch_.publish();
  const Result<> fit = give_up() ? fail("the job was stopped") : all_fit();
  if (!fit) set_leased(false);
  co_return fit;
}

void Custody::begin() {
  for (const std::size_t position : gpus_) {
    const Gpu& gpu = ward_.machine.gpus[position];
    GpuState& state = ward_.gpu_states[position];
    state.record = std::make_shared<GpuRecord>(GpuRecord{gpu.id, gpu.pci});
    if (ward_.machine.simulated) continue;
    state.debt = {state.reading.used_memory.value_or(0)};
    const auto kept = ward_.records.keep_baseline(gpu.id, state.debt->baseline);
    if (!kept) log_warning("{}", kept.error().message);
  }
  watch_.wake();
}

void Custody::take_over() {
  set_leased(true);
  for (const std::size_t position : gpus_) {
    const Gpu& gpu = ward_.machine.gpus[position];
    GpuState& state = ward_.gpu_states[position];
    state.record = std::make_shared<GpuRecord>(GpuRecord{gpu.id, gpu.pci});
    state.record->faults = ward_.records.faults(gpu.id);
    if (const auto baseline = ward_.records.baseline(gpu.id)) state.debt = {*baseline};
  }
  watch_.wake();
}

bool Custody::has_dead_gpu() const {
  return std::ranges::any_of(gpus_, [this](std::size_t gpu) {
    const auto& record = ward_.gpu_states[gpu].record;
    const Fault* worst = record ? record->worst_fault() : nullptr;
    return worst != nullptr && worst->severity == Severity::dead;
  });
}

std::vector<GpuRecord> Custody::records() const {
  std::vector<GpuRecord> records;
  for (const std::size_t gpu : gpus_) {
    if (const auto& record = ward_.gpu_states[gpu].record) records.push_back(*record);
  }
  return records;
}

Task<std::vector<GpuRecord>> Custody::end() {
  std::vector<GpuRecord> records;
  const StopCheck give_up = when_hurried(watch_);
  co_await watch_.look(cards_, give_up);
  for (const std::size_t gpu : gpus_) {
    GpuState& state = ward_.gpu_states[gpu];
    if (state.record) records.push_back(*std::exchange(state.record, nullptr));
    // The time allowed starts with the hand-over.
    if (state.debt) state.debt->since = Clock::time_point::max();
  }
  watch_.publish();
  co_return records;
}

void Custody::set_stuck(bool stuck) {
  for (const std::size_t gpu : gpus_) {
    ward_.set_stuck(gpu, stuck);
  }
  watch_.publish();
}

// What is still owed afterwards keeps the GPU unfit, and is stored for the next process.
Task<> Custody::hand_over() {
  const StopCheck give_up = when_hurried(watch_);
  co_await wait_until_clean(give_up);
  set_leased(false);
}

Task<> Custody::wait_until_clean(const StopCheck& give_up) {
  for (const std::size_t gpu : gpus_) {
    if (auto& debt = ward_.gpu_states[gpu].debt) debt->since = Clock::now();
  }
  const StopCheck overdue = after(watch_.settings().handover_timeout);
  for (bool last = false; is_owed() && !last;) {
    last = watch_.is_hurried() || overdue() || give_up();
    co_await watch_.look(cards_, give_up);
    if (is_owed() && !last) co_await sleep_for(std::min(watch_.settings().interval, 250ms));
  }
}

Result<> Custody::all_fit() const {
  for (const std::size_t gpu : gpus_) {
    if (ward_.condition(gpu).kind == Condition::Kind::fit) continue;
    return fail("{}", ward_.describe_condition(gpu));
  }
  return {};
}

// A probe uses its GPU as a job does, so it has a hand-over too. A reading from while it ran would
// otherwise fail the check, or become the job's baseline.
Task<> Custody::probe_all(const StopCheck& give_up) {
  std::map<std::size_t, Debt> debts;
  TaskGroup probes(watch_.executor());
  for (const std::size_t gpu : gpus_) {
    debts[gpu].baseline = ward_.gpu_states[gpu].reading.used_memory.value_or(0);
    probes.start("health.probe", probe(gpu, give_up));
  }
  co_await probes.join();
  if (ward_.machine.simulated) co_return;
  for (const auto& [gpu, debt] : debts) {
    ward_.gpu_states[gpu].debt = debt;
  }
  co_await wait_until_clean(give_up);
}

Task<> Custody::probe(std::size_t gpu, const StopCheck& give_up) {
  std::ignore = co_await watch_.probe(gpu, Remedy::reset, give_up);
}

// A card that is out of service goes into no lease anyway, and must not hold back the others.
bool Custody::is_owed() const {
  return std::ranges::any_of(gpus_, [this](std::size_t gpu) {
    const CardState& card = ward_.card_states[ward_.gpu_states[gpu].card];
    return ward_.gpu_states[gpu].debt && !card.quarantine && card.driver_error.empty();
  });
}

void Custody::set_leased(bool leased) {
  for (const std::size_t gpu : gpus_) {
    ward_.gpu_states[gpu].leased = leased;
  }
}

}  // namespace gpu_runner::health
