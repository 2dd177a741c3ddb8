#include "daemon/node/node.hpp"

#include <malloc.h>

#include <algorithm>
#include <bit>
#include <chrono>
#include <list>
#include <map>

#include "agent/contract/notices.hpp"
#include "daemon/gpu/discovery/discover.hpp"
#include "daemon/gpu/health/programs.hpp"
#include "daemon/loop/async.hpp"
#include "daemon/loop/log.hpp"
#include "daemon/node/active_jobs.hpp"
#include "daemon/node/agent_spec.hpp"
#include "daemon/node/allocator.hpp"
#include "daemon/node/closing/cleanup.hpp"
#include "daemon/node/disk/disk_budget.hpp"
#include "daemon/node/disk/kept_caches.hpp"
#include "daemon/node/drains.hpp"
#include "daemon/node/earlier_jobs.hpp"
#include "daemon/node/history/history.hpp"
#include "daemon/node/images.hpp"
#include "daemon/node/isolation.hpp"
#include "daemon/node/job_status.hpp"
#include "daemon/node/memory_guard.hpp"
#include "daemon/node/permission.hpp"
#include "daemon/node/pool_features.hpp"
#include "daemon/node/scheduler/pools_in_force.hpp"
#include "daemon/state/job_folder.hpp"
#include "daemon/state/state_folder.hpp"

namespace gpu_runner {
namespace {

bool takes_jobs(const Node& node) {
  return !node.stopping() && node.pause_reason().empty();
}

// Jobs that wait for their images, or under their share's max_gpus, leave their room to others.
// Without an end to that, one node would take all such jobs from the forge. Null if it takes more.
const char* why_no_gpu_jobs(const Node& node, const NodeImages& images, const WaitingLine& line) {
  // More than the largest matrix.
  constexpr std::size_t most_held_back = 300;
  if (line.held_back() >= most_held_back) return "too many wait under max_gpus";
  const bool pulls = images.gpus_wanted() > std::ssize(node.machine().gpus);
  return pulls ? "too many wait for their images" : nullptr;
}

bool takes_jobs(const Node& node, const NodeImages& images, const WaitingLine& line,
                const Pool& pool) {
  return takes_jobs(node) && (pool.gpus == 0 || why_no_gpu_jobs(node, images, line) == nullptr);
}

class LocalPlace final : public PlaceInLine {
 public:
  LocalPlace(Node& node, const NodeImages& images, Allocator& allocator, const Pool& pool,
             Share share)
      : node_(node),
        images_(images),
        allocator_(allocator),
        ticket_(allocator.line().join(pool, std::nullopt, std::nullopt, std::move(share))) {}
  LocalPlace(const LocalPlace&) = delete;
  LocalPlace& operator=(const LocalPlace&) = delete;
  ~LocalPlace() override {
    allocator_.line().leave(ticket_);
    node_.changed().notify();
  }

  Reservation reserve() override {
    const WaitingLine& line = allocator_.line();
    const bool is_open = takes_jobs(node_, images_, line, line.pool_of(ticket_));
    return is_open ? allocator_.reserve(ticket_) : Reservation();
  }

 private:
  Node& node_;
  const NodeImages& images_;
  Allocator& allocator_;
  Allocator::Ticket ticket_;
};

class LocalNode final : public Node {
 public:
  LocalNode(const Executor& executor, Settings settings, Machine machine, std::vector<Pool> pools,
            AgentSpec common_spec, std::unique_ptr<PreforkedAgent> preforked)
      : tasks_(executor),
        settings_(std::move(settings)),
        machine_(std::move(machine)),
        pools_(std::move(pools)),
        common_spec_(std::move(common_spec)),
        preforked_(std::move(preforked)),
        numbers_(state_folder()),
        disk_(state_folder(), settings_),
        drains_(state_folder(), [this] { on_room_changed(); }),
        poller_(executor, machine_, settings_, state_folder(), [this] { on_room_changed(); }),
        allocator_(settings_, poller_, drains_, changed_, [this] { on_room_released(); }),
        active_(allocator_),
        images_(executor, common_spec_, [this] { on_room_changed(); }) {
    tasks_.start("the dispatcher", dispatch());
    tasks_.start("clearing up", clear_up_earlier_jobs());
  }

  // Slots and leases that go with the active jobs must not call back into it.
  ~LocalNode() override { allocator_.stop_calling_back(); }

  void run_one_at_a_time(const std::string& obstacle) {
    log_warning(
        "jobs run one at a time, because they cannot be kept apart: {}. Start the runner as root, "
        "or let jobs share the host's ports, with network = \"host\" in [pool_defaults]",
        obstacle);
    allocator_.line().scheduler().run_one_at_a_time();
  }

  const Settings& settings() const override { return settings_; }
  const Machine& machine() const override { return machine_; }
  const std::vector<Pool>& pools() const override { return pools_; }
  const fs::path& state_folder() const override { return common_spec_.host.state_folder; }
  health::HealthPoller& poller() override { return poller_; }
  bool stopping() const override { return stopping_; }
  bool stops_its_jobs() const override { return stop_reason_.has_value(); }
  Drains& drains() override { return drains_; }
  const std::string& pause_reason() const override {
    return drains_.pause_reason().empty() ? disk_.shortage() : drains_.pause_reason();
  }

  int capacity(const Pool& pool) override {
    return takes_jobs(*this, images_, allocator_.line(), pool) ? allocator_.capacity(pool) : 0;
  }

  bool can_serve(const Pool& pool) override {
    return takes_jobs(*this) && allocator_.line().scheduler().can_serve(pool);
  }

  bool is_held_elsewhere(const Gpu& gpu) const override {
    return allocator_.is_foreign(static_cast<std::size_t>(&gpu - machine_.gpus.data()));
  }

  bool is_large_enough(const Pool& pool) const override {
    return Scheduler(machine_, 0).capacity(pool) > 0;
  }

  // A debug session that nobody has come to gives way only to a job that the node knows of.
  bool is_crowded() const override {
    return std::ranges::any_of(active_.jobs(), [](const auto& job) {
      return job->wants_room() || job->waits_for_gpus() || job->would_park();
    });
  }

  Reservation reserve(const Pool& pool) override {
    return takes_jobs(*this, images_, allocator_.line(), pool) ? allocator_.reserve(pool)
                                                               : Reservation();
  }

  // The jobs behind one that is over its limit can be reached only by taking that one.
  std::unique_ptr<PlaceInLine> queue_up(const Pool& pool, const std::string& repository) override {
    Share share = share_of(settings_.shares, repository);
    share.max_gpus = 0;
    return std::make_unique<LocalPlace>(*this, images_, allocator_, pool, std::move(share));
  }

  bool should_let_others_ask(const std::string& source, const std::string& repository) override {
    last_shares_[source] = share_of(settings_.shares, repository);
    return std::ranges::any_of(last_shares_, [&](const auto& other) {
      return allocator_.line().standing_of(other.second) <
             allocator_.line().standing_of(last_shares_[source]);
    });
  }

  Result<std::shared_ptr<NodeJob>> submit(Job job, const Pool& offered, Reservation reservation,
                                          std::string runner_name) override {
    drains_.look();
    const auto earlier = read_receipt(job.receipt, state_folder());
    if (earlier) {
      TRY_ASSIGN(auto started, find_started(*earlier));
      if (started) return started;
    }
    const bool is_official = job.flags[official_release_flag].is_string();
    const Pool& pool = *choose_permitted_pool(settings_, pools_, job, &offered);
    const Result<> permitted = is_official ? Result<>() : check_permission(settings_, pool, job);
    TRY_ASSIGN(JobFolder folder, earlier ? *earlier : numbers_.create_folder());
    RunTimes run_times(state_folder(), job, pool.name);
    Profile profile = profile_of(job, pool);
    std::optional<Result<Submission>> submission;
    if (pool_settings(settings_, pool.name).retry_on_gpu_fault && pool.gpus > 0 && permitted) {
      submission = is_official
                       ? Result<Submission>(fail("GitHub's own runner runs a job only once"))
                       : Submission{job, runner_name};
      if (*submission) store_submission(**submission);
    }
    Share share = share_of(settings_.shares, is_official ? "" : full_repository_name(job));
    AgentSpec spec =
        spec_for_job(common_spec_, settings_.ccache, std::move(job), std::move(runner_name));
    spec.host.on_demand.plan = std::move(profile.plan);
    auto images = images_of(spec, pool_settings(settings_, pool.name));
    if (is_official || !permitted) images.clear();
    TRY_ASSIGN(auto accepted,
               LocalJob::create(std::move(folder), std::move(spec), pool, poller_, *preforked_));

    accepted->set_share(std::move(share));
    if (!permitted) accepted->refuse(permitted.error());
    if (submission) accepted->allow_second_try(std::move(*submission));
    if (stop_reason_) accepted->stop(*stop_reason_);
    if (!images.empty()) accepted->set_images(LocalJob::Images::checking);
    // It was for a job like the pool's others, and this one is known now.
    if (pool.on_demand) reservation.give_back_quietly();
    active_.add(accepted, std::move(run_times), profile.load,
                reservation.use_for(accepted->wanted_pool()));
    // Its limit may have left the room to another job.
    if (accepted->share().max_gpus > 0 && accepted->wants_room()) changed_.notify();
    tasks_.start("job " + accepted->id(), follow(accepted, std::move(images)));
    return accepted;
  }

  void admit(const NodeJob& runner, const Result<Job>& job) override {
    const auto local = active_.find(runner.id());
    if (!local || local->state() != NodeJob::State::running) return;
    if (!job) return local->admit(Failure(job.error()));
    const Pool& pool = local->pool();
    local->rename(*job);
    if (const auto allowed = check_repository(settings_, pool, *job); !allowed) {
      return local->admit(Failure(allowed.error()));
    }
    Admission admission = admission_for(common_spec_, *job, pool_settings(settings_, pool.name));
    admission.plan = profile_of(*job, pool).plan;
    local->set_share(share_of(settings_.shares, full_repository_name(*job)));
    active_.rebook(*local, RunTimes(state_folder(), *job, pool.name));
    local->admit(admission);
  }

  void name_job(const NodeJob& runner, const Job& job) override {
    const auto local = active_.find(runner.id());
    if (local && local->state() == NodeJob::State::running) local->rename(job);
  }

  const char* gpu_pause_reason() override {
    return why_no_gpu_jobs(*this, images_, allocator_.line());
  }
  Array describe_jobs() override { return gpu_runner::describe_jobs(active_, allocator_.line()); }
  Array describe_shares() override {
    return gpu_runner::describe_shares(active_, allocator_.line());
  }

  void adopt_jobs() override {
    for (Orphan& orphan : find_orphans(state_folder())) {
      adopt(std::move(orphan));
    }
  }

  void keep_images_fresh() override {
    const StopCheck is_idle = [this] {
      return active_.jobs().empty() && foreign_leases_ == 0 && takes_jobs(*this);
    };
    const StopCheck is_over = [this] { return stopping_ || finishing_; };
    tasks_.start("refreshing images",
                 images_.keep_fresh(room_changed_.follower(), is_idle, is_over));
  }

  std::shared_ptr<NodeJob> recall(const fs::path& receipt) override {
    const auto folder = read_receipt(receipt, state_folder());
    if (!folder) return nullptr;
    const auto job = find_started(*folder);
    if (!job) log_error("{}", job.error().message);
    return job.value_or(nullptr);
  }

  std::vector<std::shared_ptr<NodeJob>> jobs() const override {
    return {active_.jobs().begin(), active_.jobs().end()};
  }

  void wind_down() override {
    stopping_ = true;
    changed_.notify();
  }

  void stop(StopReason reason) override {
    stopping_ = true;
    stop_reason_ = reason;
    poller_.hurry();
    for (const auto& job : active_.jobs()) {
      job->stop(reason);
    }
    changed_.notify();
  }

  Task<> finish() override {
    finishing_ = true;
    room_changed_.notify();
    co_await tasks_.join();
    co_await images_.finish();
    co_await poller_.finish();
  }

 private:
  [[nodiscard]] Profile profile_of(const Job& job, const Pool& pool) const {
    return pool.on_demand ? make_profile(history::recall_runs(state_folder(), job, pool.name))
                          : Profile();
  }

  std::shared_ptr<LocalJob> adopt(Orphan orphan) {
    const Pool& pool = pool_of(orphan.record);
    Room room = orphan.is_from_earlier_boot() ? Room() : allocator_.take_over(pool, orphan);
    const std::string receipt = orphan.record.receipt;
    auto job = LocalJob::adopt(std::move(orphan), pool, std::move(room), poller_);
    job->set_share(share_of(settings_.shares, job->facts().full_repository));
    if (pool_settings(settings_, pool.name).retry_on_gpu_fault) {
      // The settings may have changed since it was let in.
      job->allow_second_try(load_submission(receipt).and_then([&](const Submission& again) {
        return check_permission(settings_, pool, again.job).map([&] { return again; });
      }));
    }
    active_.add_adopted(job, RunTimes(state_folder(), job->facts().keys).estimate());
    tasks_.start("job " + job->id(), follow(job, {}));
    return job;
  }

  // Null if the job has only waited, under an earlier daemon.
  Result<std::shared_ptr<NodeJob>> find_started(const JobFolder& folder) {
    if (auto job = active_.find(folder.id())) return job;
    const auto record = folder.read_record();
    if (!record && record.error().kind == ErrorKind::bad_input) return Failure(record.error());
    const JobRecord known = record.value_or(JobRecord());
    if (auto job = recall_ended_job(folder, known, pool_of(known), machine_)) return job;
    // adopt_jobs() cannot tell whose a job is if its record is damaged.
    auto orphan = find_orphan(folder, known);
    return orphan ? adopt(std::move(*orphan)) : nullptr;
  }

  // The settings may have lost the pool while its job ran.
  const Pool& pool_of(const JobRecord& record) {
    const auto offered = std::ranges::find(pools_, record.pool, &Pool::name);
    if (offered != pools_.end()) return *offered;
    const auto gpus = record.start ? std::ssize(record.start->gpus) : 0;
    return former_pools_.emplace_back(Pool{.name = record.pool, .gpus = static_cast<int>(gpus)});
  }

  void on_room_changed() {
    room_changed_.notify();
    changed_.notify();
  }

  void on_room_released() {
    if (active_.waiting() > 0) room_changed_.notify();
    // A job with GPUs on demand makes room as it goes, and not only at its end.
    if (allocator_.line().has_jobs_on_demand()) changed_.notify();
  }

  void tend_debug_sessions() {
    const bool parks = settings_.debug.park_for.count() > 0;
    const WaitingLine& line = allocator_.line();
    if (parks && (!line.empty() || line.has_waits_for_gpus()))
      debug::say_that_jobs_wait(state_folder());
    for (const auto& job : active_.jobs()) {
      job->advise_debug_session();
    }
  }

  // The allocator would keep what the busiest moment took. Reports outlast their jobs, so this is
  // repeated, ever more seldom.
  void return_free_memory() {
    idle_turns_ = active_.jobs().empty() ? idle_turns_ + 1 : 0;
    if (idle_turns_ > 1 && std::has_single_bit(idle_turns_)) ::malloc_trim(0);
  }

  // Another process gives its GPUs back without a word, so the locks are polled.
  Task<> dispatch() {
    using namespace std::chrono_literals;
    while (!finishing_ || !active_.jobs().empty()) {
      drains_.look();
      const int before = std::exchange(foreign_leases_, allocator_.find_foreign_leases());
      const bool has_room_again = disk_.look();
      if (active_.start_waiting_jobs() || foreign_leases_ != before || has_room_again)
        changed_.notify();
      if (!disk_.shortage().empty()) tasks_.start("eviction", disk_.tidy());
      if (!guarding_memory_ && guard_memory(active_.jobs())) {
        tasks_.start("guarding memory", keep_guarding_memory());
      }
      tend_debug_sessions();
      active_.measure_memory();
      return_free_memory();
      co_await room_changed_.wait_for(
          until_tick(foreign_leases_ > 0 || active_.waiting() > 0 ? 200ms : 2000ms));
    }
  }

  // Apart from dispatch(), whose turns are too seldom and too costly for it.
  Task<> keep_guarding_memory() {
    guarding_memory_ = true;
    while (const auto pause = guard_memory(active_.jobs())) {
      co_await changed_.wait_for(*pause);
    }
    guarding_memory_ = false;
  }

  // Thousands of waiting jobs may be cancelled at once, so the end of one that never started does
  // nothing that takes longer with their number.
  Task<> follow(std::shared_ptr<LocalJob> job, std::vector<container::PullRequest> images) {
    room_changed_.notify();
    if (!images.empty()) {
      co_await images_.pull_for(*job, pool_settings(settings_, job->pool().name),
                                std::move(images));
      // Before a source can reserve its room.
      if (job->wants_room()) active_.start_waiting_jobs();
      on_room_changed();
    }
    co_await job->run_to_end(closings_);
    if (const Submission* again = job->awaited_second_try()) {
      queue_second_try(*job, *again);
      co_await job->run_to_end(closings_);
    }
    const std::function<void()> record_run_time = active_.remove(job);
    if (job->has_started()) active_.start_waiting_jobs();
    room_changed_.notify();
    changed_.notify();
    if (job->has_started()) {
      std::int64_t kept_bytes = 0;
      const std::function<void()> work = [&] {
        record_run_time();
        remove_job_files(job->folder());
        kept_bytes = kept::tidy_after_job(state_folder(), job->folder().path(), settings_.cache);
      };
      co_await run_blocking(work);
      disk_.note_growth(kept_bytes);
      if (!disk_.shortage().empty() || job->ending().verdict["kind"].string() == "disk_full") {
        disk_.hurry();
        co_await disk_.tidy();
        room_changed_.notify();
      }
      co_await renew_spare();
    }
    // The last of the jobs in that queue will do the rest.
    if (!closings_.empty()) co_return;
    co_await forget_jobs();
    co_await disk_.tidy();
  }

  void queue_second_try(LocalJob& job, Submission again) {
    RunTimes run_times(state_folder(), again.job, job.pool().name);
    job.prepare_second_try(spec_for_job(common_spec_, settings_.ccache, std::move(again.job),
                                        std::move(again.runner_name)),
                           *preforked_);
    active_.requeue(job, std::move(run_times));
    // Before a source can reserve its room.
    active_.start_waiting_jobs();
    on_room_changed();
  }

  // One round serves all the jobs that have ended during the last.
  Task<> forget_jobs() {
    bool has_more = false;
    const std::function<void()> work = [this, &has_more] {
      has_more = forget_old_jobs(state_folder(), settings_.node.kept_jobs);
    };
    if (jobs_to_forget_++ > 0) co_return;
    while (const int ended = jobs_to_forget_) {
      co_await run_blocking(work);
      if (!has_more || finishing_) jobs_to_forget_ -= ended;
    }
  }

  // The report of the job that has just ended goes first.
  Task<> renew_spare() {
    if (!finishing_) co_await room_changed_.wait_for(std::chrono::milliseconds(50));
    if (!finishing_) preforked_->renew();
  }

  Task<> clear_up_earlier_jobs() {
    const std::function<void()> work = [this] { clear_abandoned_jobs(state_folder()); };
    co_await run_blocking(work);
  }

  // What finish() waits for.
  TaskGroup tasks_;
  Settings settings_;
  Machine machine_;
  std::vector<Pool> pools_;
  std::list<Pool> former_pools_;
  AgentSpec common_spec_;
  std::unique_ptr<PreforkedAgent> preforked_;
  JobNumbers numbers_;
  DiskBudget disk_;
  Drains drains_;
  Notifier room_changed_;
  health::HealthPoller poller_;
  Allocator allocator_;
  ActiveJobs active_;
  NodeImages images_;
  BlockingQueue closings_{
      [this](const BlockingQueue::Work& batch) { history::remember_many(state_folder(), batch); }};
  // Of each source's last job; see should_let_others_ask().
  std::map<std::string, Share> last_shares_;
  // GPUs that another process has.
  int foreign_leases_ = 0;
  int jobs_to_forget_ = 0;
  bool guarding_memory_ = false;
  std::optional<StopReason> stop_reason_;
  bool stopping_ = false;
  bool finishing_ = false;
  unsigned idle_turns_ = 0;
};

}  // namespace

Result<std::unique_ptr<Node>> open_node(const Executor& executor, Settings settings,
                                        const fs::path& state_folder, const fs::path& description,
                                        std::vector<std::string> notes) {
  // This one runs its jobs here, so its pools must fit this machine.
  settings.slurm.enabled = false;
  TRY(health::check_programs(settings.health));
  TRY(open_state_folder(state_folder));
  // It loads while the rest is set up.
  auto preforked = std::make_unique<PreforkedAgent>();
  // Before discovery, whose threads a fork would not survive.
  TRY_ASSIGN(AgentSpec spec, make_common_spec(settings, fs::canonical(state_folder)));
  spec.worker.lease_description = std::move(notes);
  const DiskSpace space = measure_space(state_folder, settings);
  spec.host.debug.max_parked = space.max_parked;
  spec.host.parking_min_free = space.min_free.bytes;
  spec.host.kept.most = space.budget;
  const auto obstacle = find_obstacle_to_separation(settings);
  spec.host.features.private_network = !obstacle && settings.sandbox.isolation != Isolation::none;
  TRY_ASSIGN(Machine machine, discover_owned_machine(description, settings.node, state_folder));
  for (const auto& warning : machine.warnings) {
    log_warning("{}", warning);
  }
  if (machine.simulated && settings.health.probe == health::builtin_probe)
    settings.health.probe.clear();
  TRY(health::check_builtin_probe(settings.health, machine));
  TRY_ASSIGN(settings.pools, pools_in_force(settings, machine));
  TRY(check_pools_on_host(settings, spec.host.state_folder));
  TRY(check_pools_on_demand(settings, machine));
  TRY_ASSIGN(std::vector<Pool> pools, make_pools(settings, machine));
  const bool takes_turns =
      obstacle && std::ranges::count(settings.pools, PoolNetwork::own, &PoolSettings::network) > 0;
  auto node = std::make_unique<LocalNode>(executor, std::move(settings), std::move(machine),
                                          std::move(pools), std::move(spec), std::move(preforked));
  if (takes_turns) node->run_one_at_a_time(*obstacle);
  return node;
}

}  // namespace gpu_runner
