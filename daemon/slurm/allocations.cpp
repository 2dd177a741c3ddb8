#include "daemon/slurm/allocations.hpp"

#include <algorithm>
#include <ranges>

#include "daemon/loop/log.hpp"
#include "support/crypto.hpp"
#include "support/text.hpp"

namespace gpu_runner::slurm {
namespace {

using namespace std::chrono_literals;

constexpr Milliseconds longest_pause_for_a_pool = 10min;
// Slurm forgets an allocation five minutes after its end, and with it the cause.
constexpr Milliseconds longest_pause_for_the_controller = 2min;

// After an upgrade, the path leads to the new program.
fs::path own_path() {
  std::error_code ignored;
  return replace_all(fs::read_symlink("/proc/self/exe", ignored).string(), " (deleted)", "");
}

Milliseconds least_time_left(const PoolSlurmSettings& pool) {
  return pool.min_time_left.count() > 0 ? pool.min_time_left : pool.time_limit / 4;
}

// Whether it only waits for others to end.
bool is_usual_reason(const std::string& reason) {
  return reason.empty() || reason == "None" || reason == "Priority" || reason == "Resources";
}

std::string_view state_of(const Allocation& allocation) {
  if (allocation.is_idle()) return "idle";
  if (allocation.is_pending()) return allocation.listed.state == "RUNNING" ? "starting" : "pending";
  return allocation.orders.job.empty() || allocation.is_over ? "ending" : "busy";
}

Value describe_allocation(const Allocation& allocation) {
  const auto or_null = [](const std::string& text) { return text.empty() ? Value() : Value(text); };
  const auto seconds = [](auto time) { return std::chrono::floor<std::chrono::seconds>(time); };
  const Listed& listed = allocation.listed;
  const bool has_end = allocation.deadline != Clock::time_point::max();
  return Object{
      {"id", or_null(listed.id)},
      {"pool", allocation.pool},
      {"state", state_of(allocation)},
      {"reason", or_null(listed.state == "PENDING" ? listed.reason : "")},
      {"nodes", or_null(listed.nodes)},
      {"job", or_null(allocation.orders.job)},
      {"age_seconds", std::max(seconds(now() - allocation.submitted), 0s).count()},
      {"seconds_left", has_end ? Value(seconds(allocation.time_left()).count()) : Value()}};
}

}  // namespace

// Its report may come before squeue's word.
bool Allocation::is_pending() const {
  const bool has_started = listed.state != "PENDING" && !listed.state.empty();
  return (!report || (!report->is_leaving && !has_started)) && orders.job.empty() && !is_given_up &&
         !is_over;
}

// One that the controller has not shown yet may be over, if an earlier daemon left it.
bool Allocation::is_idle() const {
  return report && !report->is_leaving && orders.job.empty() && !is_given_up && !is_over &&
         listed.state == "RUNNING";
}

bool Allocation::is_new() const {
  const bool is_used = report && !report->job.empty();
  return !is_used && (!running_since || Clock::now() - *running_since < 1min);
}

Milliseconds Allocation::time_left() const {
  return std::max(std::chrono::floor<Milliseconds>(deadline - Clock::now()), 0ms);
}

std::string Allocation::describe_end() const {
  static const std::map<std::string, std::string_view> causes{
      {"CANCELLED", "was cancelled with scancel"},
      {"PREEMPTED", "was pre-empted by a job of higher priority"},
      {"NODE_FAIL", "has ended because a node failed"},
      {"TIMEOUT", "has reached its time limit; raise the pool's slurm_time_limit"},
      {"OUT_OF_MEMORY", "has run out of memory; raise the pool's memory"},
      {"", "has ended, and Slurm no longer knows why"}};
  const std::string subject =
      fmt::format("Slurm's allocation{}{}{}{}", listed.id.empty() ? "" : " ", listed.id,
                  listed.nodes.empty() ? "" : " on ", listed.nodes);
  if (report && !report->failure.empty()) return subject + " has failed: " + report->failure;
  const auto cause = causes.find(listed.state);
  const bool is_known = cause != causes.end();
  std::string text = is_known ? fmt::format("{} {}", subject, cause->second)
                              : fmt::format("{} has ended as {}", subject, listed.state);
  if ((!is_known || listed.state.empty()) && !last_output.empty()) {
    text += "; its last words were: " + last_output;
  }
  return text;
}

Allocations::Allocations(const Settings& settings, const fs::path& state_folder, Setup setup,
                         Demand demand)
    : settings_(settings),
      folder_(state_folder / "slurm"),
      setup_(std::move(setup)),
      program_(own_path()),
      demand_(std::move(demand)),
      controller_backoff_(2 * settings.slurm.poll_interval, longest_pause_for_the_controller) {
  for (const PoolSettings& pool : settings.pools) {
    pools_.emplace(pool.name,
                   PoolState{Backoff(2 * settings.slurm.poll_interval, longest_pause_for_a_pool)});
  }
  for (const std::string& name : list_folder(folder_)) {
    const Mailbox mailbox(folder_ / name);
    const Setup left = mailbox.read_setup().value_or(Setup());
    all_.push_back(std::make_shared<Allocation>(Allocation{
        .mailbox = mailbox,
        .pool = left.pool,
        .submitted = left.submitted,
        .orders = mailbox.read_orders(),
        .report = mailbox.read_report(),
        .is_given_up = left.build != setup_.build || left.settings.text != setup_.settings.text}));
  }
}

std::shared_ptr<Allocation> Allocations::find_free(const std::string& pool) const {
  const auto least = least_time_left(pool_settings(settings_, pool).slurm);
  const auto found = std::ranges::find_if(all_, [&](const auto& each) {
    return each->pool == pool && each->is_idle() && each->reservation.expired() &&
           (each->time_left() >= least || each->is_new());
  });
  return found == all_.end() ? nullptr : *found;
}

bool Allocations::has_trouble(const std::string& pool) const {
  const auto found = pools_.find(pool);
  return !controller_trouble_.empty() || (found != pools_.end() && !found->second.trouble.empty());
}

int Allocations::count_pending(const std::string& pool) const {
  return static_cast<int>(std::ranges::count_if(
      all_, [&](const auto& each) { return each->pool == pool && each->is_pending(); }));
}

std::vector<std::string> Allocations::troubles() const {
  const auto retry = [](Clock::time_point time) {
    const auto left = std::chrono::ceil<std::chrono::seconds>(time - Clock::now());
    return left > 0s ? fmt::format(" The next try is in {}.", describe_duration(left)) : "";
  };
  std::vector<std::string> lines;
  if (!controller_trouble_.empty()) lines.push_back(controller_trouble_ + "." + retry(next_poll_));
  for (const auto& [name, pool] : pools_) {
    if (!pool.trouble.empty()) {
      lines.push_back(fmt::format("Pool '{}': {}.{}", name, pool.trouble, retry(pool.next_try)));
    }
  }
  for (const auto& each : all_) {
    const Listed& listed = each->listed;
    if (!each->is_pending() || listed.state != "PENDING" || is_usual_reason(listed.reason))
      continue;
    lines.push_back(fmt::format("Pool '{}': Slurm holds allocation {} back, and its reason is: {}",
                                each->pool, listed.id, listed.reason));
  }
  return lines;
}

Value Allocations::describe() const {
  Array described;
  for (const auto& each : all_) {
    described.push_back(describe_allocation(*each));
  }
  return Object{{"allocations", std::move(described)}, {"troubles", troubles()}};
}

void Allocations::note_trouble(const std::string& pool, std::string text) {
  const auto found = pools_.find(pool);
  if (found == pools_.end()) return;
  PoolState& state = found->second;
  if (state.trouble != text) log_warning("pool '{}': {}", pool, text);
  state.trouble = std::move(text);
  state.was_refused = false;
  state.next_try = Clock::now() + state.backoff.next();
}

void Allocations::note_controller(const Result<>& answer) {
  if (answer) {
    if (!std::exchange(controller_trouble_, "").empty()) log_info("Slurm answers again");
    controller_backoff_.reset();
    return;
  }
  const std::string text = fmt::format(
      "Slurm's controller does not answer ({}); running jobs go on", answer.error().message);
  if (std::exchange(controller_trouble_, text) != text) log_warning("{}", text);
  next_poll_ = Clock::now() + controller_backoff_.next();
}

void Allocations::take(Allocation& allocation, std::optional<Report> report) {
  if (!report) return;
  const bool is_news = !allocation.report || allocation.report->is_leaving != report->is_leaving;
  if (is_news && controller_trouble_.empty()) next_poll_ = {};
  const auto pool = pools_.find(allocation.pool);
  if (is_news && !report->failure.empty()) {
    allocation.report = std::move(report);
    return note_trouble(allocation.pool, allocation.describe_end());
  }
  if (is_news && !report->is_leaving && pool != pools_.end()) {
    pool->second.trouble.clear();
    pool->second.backoff.reset();
    pool->second.next_try = {};
  }
  allocation.report = std::move(report);
}

void Allocations::note_end(const Allocation& allocation) {
  if (allocation.report || allocation.is_given_up || allocation.listed.id.empty()) return;
  const bool may_lack_files = allocation.listed.state == "FAILED";
  note_trouble(
      allocation.pool,
      fmt::format("before it could take a job, {}{}", allocation.describe_end(),
                  may_lack_files ? fmt::format("; check that the compute nodes see {} and {}",
                                               program_.string(), folder_.parent_path().string())
                                 : ""));
}

Task<> Allocations::read_mail() {
  const auto present = all_;
  for (const auto& each : present) {
    const bool was_over = each->is_over;
    const bool is_done = each->is_settled && each->orders.job.empty();
    std::optional<Report> report;
    std::string output;
    const std::function<void()> work = [&] {
      if (is_done) std::ignore = remove_tree(each->mailbox.folder());
      report = each->mailbox.read_report();
      if (was_over) output = each->mailbox.last_output();
    };
    co_await run_blocking(work);
    each->last_output = output;
    take(*each, std::move(report));
    if (was_over && !std::exchange(each->is_settled, true)) note_end(*each);
    if (is_done) std::erase(all_, each);
  }
  wake_.notify();
}

Task<> Allocations::poll() {
  Result<std::vector<Listed>> listing;
  const std::function<void()> work = [&] { listing = list_allocations(); };
  next_poll_ = Clock::now() + settings_.slurm.poll_interval;
  co_await run_blocking(work);
  note_controller(listing ? Result<>() : Failure(listing.error()));
  if (!listing) co_return;
  for (const auto& each : all_) {
    if (each->is_over) continue;
    const auto found = std::ranges::find(*listing, each->mailbox.folder(), &Listed::folder);
    each->is_over = found == listing->end() || found->is_over();
    each->listed.state.clear();
    if (found == listing->end()) continue;
    // Slurm takes the nodes out of the list as they are released.
    const std::string nodes = found->nodes.empty() ? each->listed.nodes : found->nodes;
    each->listed = *found;
    each->listed.nodes = nodes;
    // Its program may take long to load.
    if (each->report && !each->running_since) each->running_since = Clock::now();
    if (found->state == "RUNNING" && found->time_left) {
      each->deadline = Clock::now() + *found->time_left;
    }
  }
  may_have_strays_ = false;
  strays_.clear();
  for (const Listed& listed : *listing) {
    const auto is_it = [&](const auto& each) { return each->mailbox.folder() == listed.folder; };
    if (listed.folder.parent_path() == folder_ && !listed.is_over() &&
        std::ranges::none_of(all_, is_it)) {
      strays_.push_back(listed.id);
    }
  }
}

Task<> Allocations::cancel_given_up() {
  std::vector<std::string> ids = std::exchange(strays_, {});
  std::vector<std::shared_ptr<Allocation>> chosen;
  for (const auto& each : all_) {
    if (!each->is_given_up || each->is_cancelled || each->is_over) continue;
    if (!each->orders.job.empty() || each->listed.id.empty()) continue;
    ids.push_back(each->listed.id);
    chosen.push_back(each);
  }
  if (ids.empty()) co_return;
  Result<> cancelled;
  const std::function<void()> work = [&] { cancelled = cancel_allocations(ids); };
  co_await run_blocking(work);
  note_controller(cancelled);
  if (!cancelled) co_return;
  log_info("gave back {}: {}", counted(ids.size(), "allocation"), join(ids, ", "));
  for (const auto& each : chosen) {
    each->is_cancelled = true;
  }
}

void Allocations::give_up_unused() {
  for (const auto& each : all_) {
    const bool is_unused = each->orders.job.empty() && each->reservation.expired();
    if (is_unused && demand_(each->pool) == 0) each->is_given_up = true;
  }
}

void Allocations::give_up_unwanted(const PoolSettings& pool) {
  PoolState& state = pools_.at(pool.name);
  const int demand = demand_(pool.name);
  int surplus = count_pending(pool.name) - demand;
  // One that is cancelled loses its place in Slurm's queue, and the next job may be on its way.
  if (surplus <= 0) state.last_without_surplus = Clock::now();
  if (Clock::now() - state.last_without_surplus < settings_.slurm.idle_timeout) surplus = 0;
  // With nothing to try, no success would ever show that it is over.
  if (demand == 0 && Clock::now() > state.next_try + longest_pause_for_a_pool)
    state.trouble.clear();
  for (const auto& each : std::views::reverse(all_)) {
    Allocation& allocation = *each;
    if (allocation.pool != pool.name) continue;
    const bool is_spent = allocation.is_idle() && allocation.reservation.expired() &&
                          !allocation.is_new() &&
                          allocation.time_left() < least_time_left(pool.slurm);
    const bool is_overdue = allocation.is_pending() && !allocation.report &&
                            now() - allocation.submitted > settings_.slurm.pending_timeout;
    if (is_overdue) {
      note_trouble(pool.name,
                   fmt::format("allocation {} did not start within slurm.pending_timeout, for the "
                               "reason {}, and was cancelled",
                               allocation.listed.id, allocation.listed.reason));
    }
    if (is_spent || is_overdue || (allocation.is_pending() && surplus-- > 0)) {
      allocation.is_given_up = true;
    }
  }
}

Task<> Allocations::submit_wanted(const PoolSettings& pool) {
  PoolState& state = pools_.at(pool.name);
  const auto is_wanted = [&] {
    const int most = state.trouble.empty() || state.was_refused ? settings_.slurm.max_pending : 1;
    return !finishing_ && Clock::now() >= state.next_try && !find_free(pool.name) &&
           count_pending(pool.name) < std::min(demand_(pool.name), most);
  };
  while (is_wanted()) {
    const Mailbox mailbox(folder_ / random_hex(8));
    Setup setup = setup_;
    setup.pool = pool.name;
    setup.submitted = now();
    Result<std::string> id;
    const std::function<void()> work = [&] {
      id =
          mailbox.write(setup).and_then([&] { return submit_allocation(pool, program_, mailbox); });
      if (!id) std::ignore = remove_tree(mailbox.folder());
    };
    co_await run_blocking(work);
    if (!id) {
      note_trouble(pool.name, fmt::format("it gets no allocation ({}); check the pool's size and "
                                          "its slurm_ settings against the cluster's limits",
                                          id.error().message));
      state.was_refused = true;
      may_have_strays_ = true;
      co_return;
    }
    if (state.was_refused) state.trouble.clear();
    log_info("submitted allocation {} for pool {}", *id, pool.name);
    all_.push_back(std::make_shared<Allocation>(Allocation{
        .mailbox = mailbox, .pool = pool.name, .submitted = setup.submitted, .listed = {*id}}));
  }
}

Task<> Allocations::run() {
  while (!finishing_) {
    const bool has_questions = !all_.empty() || may_have_strays_ || !controller_trouble_.empty();
    if (has_questions && Clock::now() >= next_poll_) co_await poll();
    for (const PoolSettings& pool : settings_.pools) {
      give_up_unwanted(pool);
      if (controller_trouble_.empty()) co_await submit_wanted(pool);
    }
    if (controller_trouble_.empty()) co_await cancel_given_up();
    if (!finishing_) co_await wake_.wait();
  }
  if (all_.empty() && !may_have_strays_) co_return;
  co_await poll();
  for (const auto& each : all_) {
    each->is_given_up = true;
  }
  if (controller_trouble_.empty()) co_await cancel_given_up();
  if (!controller_trouble_.empty()) {
    co_return log_warning(
        "{} could not be cancelled; each ends once it has been idle for slurm.idle_timeout",
        counted(all_.size(), "allocation"));
  }
  const std::function<void()> work = [this] { std::ignore = remove_tree(folder_); };
  co_await run_blocking(work);
}

void Allocations::finish() {
  finishing_ = true;
  wake_.notify();
}

}  // namespace gpu_runner::slurm
