#include "daemon/node/node.hpp"

#include <algorithm>
#include <chrono>
#include <list>
#include <map>

#include "agent/debug/door/notices.hpp"
#include "daemon/disk/steward.hpp"
#include "daemon/gpu/owned.hpp"
#include "daemon/health/programs.hpp"
#include "daemon/loop/log.hpp"
#include "daemon/loop/task_group.hpp"
#include "daemon/node/agent_spec.hpp"
#include "daemon/node/ccache_spec.hpp"
#include "daemon/node/drains.hpp"
#include "daemon/node/local_job.hpp"
#include "daemon/store/cleanup.hpp"
#include "daemon/store/run_times.hpp"
#include "daemon/store/state_folder.hpp"

namespace gpu_runner {
namespace {

using Clock = std::chrono::steady_clock;

bool takes_jobs(const Node& node) {
  return !node.stopping() && node.pause_reason().empty();
}

class PlaceInLine final : public Turn {
 public:
  PlaceInLine(const Node& node, Leases& leases, const Pool& pool)
      : node_(node), leases_(leases), ticket_(leases.line().join(pool, std::nullopt)) {}
  PlaceInLine(const PlaceInLine&) = delete;
  PlaceInLine& operator=(const PlaceInLine&) = delete;
  ~PlaceInLine() override { leases_.line().leave(ticket_); }

  std::unique_ptr<Reservation> reserve() override {
    return takes_jobs(node_) ? leases_.take(ticket_) : nullptr;
  }

 private:
  const Node& node_;
  Leases& leases_;
  Leases::Ticket ticket_;
};

class LocalNode final : public Node {
 public:
  LocalNode(const Executor& executor, Settings settings, Machine machine, std::vector<Pool> pools,
            AgentSpec common_spec)
      : chores_(executor),
        settings_(std::move(settings)),
        machine_(std::move(machine)),
        pools_(std::move(pools)),
        common_spec_(std::move(common_spec)),
        numbers_(state_folder()),
        disk_(state_folder(), settings_),
        health_(executor, machine_, settings_, state_folder(), [this] { on_health_changed(); }),
        leases_(machine_, settings_, state_folder(), [this] { on_lease_released(); }) {
    leases_.availability = std::bind_front(&health::Watch::availability, &health_);
    chores_.start("the dispatcher", dispatch());
    chores_.start("clearing up", clear_up_earlier_jobs());
  }

  const Settings& settings() const override { return settings_; }
  const Machine& machine() const override { return machine_; }
  const std::vector<Pool>& pools() const override { return pools_; }
  const fs::path& state_folder() const override { return common_spec_.state_folder; }
  health::Watch& health() override { return health_; }
  Notifier& changed() override { return changed_; }
  bool stopping() const override { return stopping_; }
  Drains& drains() override { return drains_; }
  const std::string& pause_reason() const override { return disk_.shortage(); }

  int capacity(const Pool& pool) override { return takes_jobs(*this) ? leases_.capacity(pool) : 0; }

  bool can_serve(const Pool& pool) override {
    return takes_jobs(*this) && leases_.line().scheduler().can_serve(pool);
  }

  bool is_held_elsewhere(const Gpu& gpu) const override {
    return leases_.is_foreign(static_cast<std::size_t>(&gpu - machine_.gpus.data()));
  }

  int waiting_jobs() const override {
    return static_cast<int>(std::ranges::count_if(jobs_, &LocalJob::wants_lease));
  }

  std::unique_ptr<Reservation> reserve(const Pool& pool) override {
    return takes_jobs(*this) ? leases_.take(pool) : nullptr;
  }

  std::unique_ptr<Turn> queue_up(const Pool& pool) override {
    return std::make_unique<PlaceInLine>(*this, leases_, pool);
  }

  Result<std::shared_ptr<NodeJob>> submit(Job job, const Pool& pool,
                                          std::unique_ptr<Reservation> reservation,
                                          std::string runner_name) override {
    Booking booking{.record = RunTimes(state_folder(), job, pool.name)};
    booking.run_time = booking.record.estimate();
    AgentSpec spec = common_spec_;
    spec.job = std::move(job);
    for (const auto& [name, value] : spec.job.host_variables) {
      spec.environment[name] = value.string();
    }
    add_ccache(spec, settings_.ccache);
    if (!runner_name.empty()) spec.runner_name = std::move(runner_name);
    TRY_ASSIGN(JobFolder folder, numbers_.create_folder());
    TRY_ASSIGN(auto accepted, LocalJob::create(std::move(folder), std::move(spec), pool, health_));

    std::unique_ptr<HeldLease> lease(static_cast<HeldLease*>(reservation.release()));
    if (lease && &lease->pool != &pool) lease.reset();
    if (stop_reason_) {
      accepted->stop(*stop_reason_);
    } else {
      booking.ticket = leases_.line().join(pool, booking.run_time);
      if (!lease) lease = leases_.take(booking.ticket);
      if (lease) start(*accepted, booking, std::move(lease));
    }
    bookings_.emplace(accepted.get(), std::move(booking));
    jobs_.push_back(accepted);
    chores_.start("job " + accepted->id(), follow(accepted));
    return accepted;
  }

  std::vector<std::shared_ptr<NodeJob>> jobs() const override {
    return {jobs_.begin(), jobs_.end()};
  }

  void adopt_jobs() override {}
  std::shared_ptr<NodeJob> recall(const fs::path& /*receipt*/) override { return nullptr; }

  void wind_down() override {
    stopping_ = true;
    changed_.notify();
  }

  void stop(StopReason reason) override {
    stopping_ = true;
    stop_reason_ = reason;
    health_.hurry();
    for (const auto& job : jobs_) {
      job->stop(reason);
    }
    changed_.notify();
  }

  Task<> finish() override {
    finishing_ = true;
    room_changed_.notify();
    co_await chores_.join();
    co_await health_.finish();
  }

 private:
  // What the line knows of a job.
  struct Booking {
    RunTimes record;
    std::optional<RunTime> run_time;
    Leases::Ticket ticket = 0;
    std::optional<Clock::time_point> started;
  };

  void start(LocalJob& job, Booking& booking, std::unique_ptr<HeldLease> lease) {
    const auto started = Clock::now();
    booking.started = started;
    leases_.line().leave(booking.ticket);
    if (booking.run_time) leases_.line().expect_end(lease->id, started + booking.run_time->usual);
    job.start(std::move(lease));
  }

  void on_health_changed() {
    room_changed_.notify();
    changed_.notify();
  }

  void on_lease_released() {
    if (waiting_jobs() > 0) room_changed_.notify();
  }

  // Whether any job started.
  bool start_waiting_jobs() {
    for (auto& [job, booking] : bookings_) {
      if (!job->wants_lease()) {
        leases_.line().leave(booking.ticket);
      } else if (std::exchange(booking.started, std::nullopt)) {
        // Its GPUs failed their check.
        leases_.line().rejoin(booking.ticket, job->pool(), booking.run_time);
      }
    }
    bool started = false;
    const auto ready = leases_.line().ready(Clock::now());
    for (const auto& job : jobs_) {
      Booking& booking = bookings_.at(job.get());
      if (!std::ranges::binary_search(ready, booking.ticket)) continue;
      if (auto lease = leases_.take(booking.ticket)) {
        start(*job, booking, std::move(lease));
        started = true;
      }
    }
    return started;
  }

  void tend_debug_sessions() {
    if (!leases_.line().empty()) debug::say_that_jobs_wait(state_folder());
    for (const auto& job : jobs_) {
      job->advise_debug_session();
    }
  }

  // Another process gives its GPUs back without a word, so the locks are polled.
  Task<> dispatch() {
    using namespace std::chrono_literals;
    int foreign = 0;
    while (!finishing_ || !jobs_.empty()) {
      const int before = std::exchange(foreign, leases_.find_foreign_leases());
      const bool has_room_again = disk_.look();
      if (start_waiting_jobs() || foreign < before || has_room_again) changed_.notify();
      if (!disk_.shortage().empty()) chores_.start("eviction", disk_.tidy());
      tend_debug_sessions();
      co_await room_changed_.wait_for(foreign > 0 || waiting_jobs() > 0 ? 200ms : 2000ms);
    }
  }

  Task<> follow(std::shared_ptr<LocalJob> job) {
    room_changed_.notify();
    co_await job->run_to_end();
    const auto ended = Clock::now();
    const Booking booking = std::move(bookings_.extract(job.get()).mapped());
    leases_.line().leave(booking.ticket);
    jobs_.remove(job);
    start_waiting_jobs();
    room_changed_.notify();
    changed_.notify();
    const std::function<void()> work = [this, &job, &booking, ended] {
      record_run_time(booking, ended, job->ending().result);
      remove_job_files(job->folder());
      forget_old_jobs(state_folder(), settings_.node.kept_jobs);
    };
    co_await run_blocking(work);
    co_await disk_.tidy();
  }

  static void record_run_time(const Booking& booking, Clock::time_point ended, Outcome result) {
    if (!booking.started) return;
    const auto run = std::chrono::ceil<std::chrono::milliseconds>(ended - *booking.started);
    const auto recorded = booking.record.record(run, result);
    if (!recorded) log_warning("a job's run time is not recorded: {}", recorded.error().message);
  }

  Task<> clear_up_earlier_jobs() {
    const std::function<void()> work = [this] { clear_abandoned_jobs(state_folder()); };
    co_await run_blocking(work);
  }

  // What finish() waits for.
  TaskGroup chores_;
  Settings settings_;
  Machine machine_;
  std::vector<Pool> pools_;
  AgentSpec common_spec_;
  JobNumbers numbers_;
  DiskSteward disk_;
  Drains drains_;
  Notifier changed_;
  Notifier room_changed_;
  health::Watch health_;
  // Waiting and running, oldest first. Before leases_, which calls back until it is destroyed.
  std::list<std::shared_ptr<LocalJob>> jobs_;
  std::map<const LocalJob*, Booking> bookings_;
  Leases leases_;
  std::optional<StopReason> stop_reason_;
  bool stopping_ = false;
  bool finishing_ = false;
};

}  // namespace

Result<std::unique_ptr<Node>> open_node(const Executor& executor, Settings settings,
                                        const fs::path& state_folder, const fs::path& description) {
  TRY(health::check_programs(settings.health));
  TRY(open_state_folder(state_folder));
  // Before discovery, whose threads a fork would not survive.
  TRY_ASSIGN(AgentSpec spec, make_common_spec(settings, fs::canonical(state_folder)));
  TRY_ASSIGN(Machine machine, discover_owned_machine(description, settings.node, state_folder));
  for (const auto& warning : machine.warnings) {
    log_warning("{}", warning);
  }
  TRY_ASSIGN(std::vector<Pool> pools, make_pools(settings, machine));
  return std::make_unique<LocalNode>(executor, std::move(settings), std::move(machine),
                                     std::move(pools), std::move(spec));
}

}  // namespace gpu_runner
