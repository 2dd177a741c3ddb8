#include "daemon/node/node.hpp"

#include <algorithm>
#include <list>

#include "daemon/gpu/owned.hpp"
#include "daemon/loop/log.hpp"
#include "daemon/loop/task_group.hpp"
#include "daemon/node/agent_spec.hpp"
#include "daemon/node/ccache_spec.hpp"
#include "daemon/node/local_job.hpp"
#include "daemon/store/cleanup.hpp"
#include "daemon/store/state_folder.hpp"

namespace gpu_runner {
namespace {

// Whether jobs of two pools may want the same GPUs, or the same places without one.
bool compete(const Pool& a, const Pool& b) {
  if (a.gpus == 0 || b.gpus == 0) return a.gpus == b.gpus;
  return a.model.empty() || b.model.empty() || a.model == b.model;
}

class LocalNode final : public Node {
 public:
  LocalNode(Executor executor, Settings settings, Machine machine, std::vector<Pool> pools,
            AgentSpec common_spec)
      : chores_(std::move(executor)),
        settings_(std::move(settings)),
        machine_(std::move(machine)),
        pools_(std::move(pools)),
        common_spec_(std::move(common_spec)),
        numbers_(state_folder()),
        leases_(machine_, settings_, state_folder(), [this] { on_lease_released(); }) {
    chores_.start("the dispatcher", dispatch());
    chores_.start("clearing up", clear_up_earlier_jobs());
  }

  const Settings& settings() const override { return settings_; }
  const Machine& machine() const override { return machine_; }
  const std::vector<Pool>& pools() const override { return pools_; }
  const fs::path& state_folder() const override { return common_spec_.state_folder; }
  Notifier& changed() override { return changed_; }
  bool stopping() const override { return stop_reason_.has_value(); }

  int capacity(const Pool& pool) override { return is_open_for(pool) ? leases_.capacity(pool) : 0; }

  bool is_held_elsewhere(const Gpu& gpu) const override {
    return leases_.is_foreign(static_cast<std::size_t>(&gpu - machine_.gpus.data()));
  }

  int waiting_jobs() const override {
    return static_cast<int>(std::ranges::count_if(jobs_, &LocalJob::wants_lease));
  }

  std::unique_ptr<Reservation> reserve(const Pool& pool) override {
    return is_open_for(pool) ? leases_.take(pool) : nullptr;
  }

  std::unique_ptr<Turn> queue_up(const Pool& pool) override {
    return std::make_unique<PlaceInLine>(*this, pool);
  }

  Result<std::shared_ptr<NodeJob>> submit(Job job, const Pool& pool,
                                          std::unique_ptr<Reservation> reservation,
                                          std::string runner_name) override {
    AgentSpec spec = common_spec_;
    spec.job = std::move(job);
    for (const auto& [name, value] : spec.job.host_variables) {
      spec.environment[name] = value.string();
    }
    add_ccache(spec, settings_.ccache);
    if (!runner_name.empty()) spec.runner_name = std::move(runner_name);
    TRY_ASSIGN(JobFolder folder, numbers_.create_folder());
    TRY_ASSIGN(auto accepted, LocalJob::create(std::move(folder), std::move(spec), pool));

    std::unique_ptr<HeldLease> lease(static_cast<HeldLease*>(reservation.release()));
    if (lease && &lease->pool != &pool) lease.reset();
    if (!lease && is_open_for(pool)) lease = leases_.take(pool);
    if (stop_reason_) {
      accepted->stop(*stop_reason_);
    } else if (lease) {
      accepted->start(machine_, std::move(lease));
    }
    jobs_.push_back(accepted);
    chores_.start("job " + accepted->id(), follow(accepted));
    return accepted;
  }

  std::vector<std::shared_ptr<NodeJob>> jobs() const override {
    return {jobs_.begin(), jobs_.end()};
  }

  void stop(StopReason reason) override {
    stop_reason_ = reason;
    for (const auto& job : jobs_) {
      job->stop(reason);
    }
    changed_.notify();
  }

  Task<> finish() override {
    finishing_ = true;
    room_changed_.notify();
    co_await chores_.join();
  }

 private:
  using Line = std::list<const Pool*>;

  class PlaceInLine final : public Turn {
   public:
    PlaceInLine(LocalNode& node, const Pool& pool)
        : node_(node), place_(node.line_.insert(node.line_.end(), &pool)) {}
    PlaceInLine(const PlaceInLine&) = delete;
    PlaceInLine& operator=(const PlaceInLine&) = delete;
    ~PlaceInLine() override { node_.line_.erase(place_); }

    std::unique_ptr<Reservation> reserve() override {
      return node_.is_open_for(**place_, place_) ? node_.leases_.take(**place_) : nullptr;
    }

   private:
    LocalNode& node_;
    Line::const_iterator place_;
  };

  [[nodiscard]] bool is_open_for(const Pool& pool) const { return is_open_for(pool, line_.end()); }

  // A new job overtakes no job or turn that waits for the same GPUs, so large ones get their turn.
  [[nodiscard]] bool is_open_for(const Pool& pool, Line::const_iterator place) const {
    const auto is_rival = [&](const Pool* other) { return compete(*other, pool); };
    if (std::any_of(line_.begin(), place, is_rival)) return false;
    return !stop_reason_ && std::ranges::none_of(jobs_, [&](const auto& job) {
      return job->wants_lease() && compete(job->pool(), pool);
    });
  }

  void on_lease_released() {
    if (waiting_jobs() > 0) room_changed_.notify();
  }

  // Whether any job started.
  bool start_waiting_jobs() {
    bool started = false;
    std::vector<const Pool*> blocked;
    for (const auto& job : jobs_) {
      const auto is_ahead = [&](const Pool* pool) { return compete(*pool, job->pool()); };
      if (!job->wants_lease() || std::ranges::any_of(blocked, is_ahead)) continue;
      if (auto lease = leases_.take(job->pool())) {
        job->start(machine_, std::move(lease));
        started = true;
      } else {
        blocked.push_back(&job->pool());
      }
    }
    return started;
  }

  // Another process gives its GPUs back without a word, so the locks are polled.
  Task<> dispatch() {
    using namespace std::chrono_literals;
    int foreign = 0;
    while (!finishing_ || !jobs_.empty()) {
      const int before = std::exchange(foreign, leases_.find_foreign_leases());
      if (start_waiting_jobs() || foreign < before) changed_.notify();
      co_await room_changed_.wait_for(foreign > 0 || waiting_jobs() > 0 ? 200ms : 2000ms);
    }
  }

  Task<> follow(std::shared_ptr<LocalJob> job) {
    room_changed_.notify();
    co_await job->run_to_end();
    jobs_.remove(job);
    start_waiting_jobs();
    room_changed_.notify();
    changed_.notify();
    const std::function<void()> work = [this, &job] {
      remove_job_files(job->folder());
      forget_old_jobs(state_folder(), settings_.node.kept_jobs);
    };
    co_await run_blocking(work);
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
  Notifier changed_;
  Notifier room_changed_;
  // Waiting and running, oldest first. Before leases_, which calls back until it is destroyed.
  std::list<std::shared_ptr<LocalJob>> jobs_;
  Leases leases_;
  // The pools of the turns, oldest first.
  Line line_;
  std::optional<StopReason> stop_reason_;
  bool finishing_ = false;
};

}  // namespace

Result<std::unique_ptr<Node>> open_node(const Executor& executor, Settings settings,
                                        const fs::path& state_folder, const fs::path& description) {
  TRY(open_state_folder(state_folder));
  // Before discovery, whose threads a fork would not survive.
  TRY_ASSIGN(AgentSpec spec, make_common_spec(settings, fs::canonical(state_folder)));
  TRY_ASSIGN(Machine machine, discover_owned_machine(description, settings.node));
  for (const auto& warning : machine.warnings) {
    log_warning("{}", warning);
  }
  TRY_ASSIGN(std::vector<Pool> pools, make_pools(settings, machine));
  return std::make_unique<LocalNode>(executor, std::move(settings), std::move(machine),
                                     std::move(pools), std::move(spec));
}

}  // namespace gpu_runner
