#include "daemon/slurm/login_node.hpp"

#include <algorithm>
#include <list>

#include "config/credentials.hpp"
#include "daemon/gpu/health/poller.hpp"
#include "daemon/node/agent_spec.hpp"
#include "daemon/node/allocator.hpp"
#include "daemon/node/closing/cleanup.hpp"
#include "daemon/node/drains.hpp"
#include "daemon/node/earlier_jobs.hpp"
#include "daemon/node/permission.hpp"
#include "daemon/node/scheduler/pools_in_force.hpp"
#include "daemon/slurm/remote_job.hpp"
#include "support/version.hpp"

namespace gpu_runner::slurm {
namespace {

// Jobs of one pool that still wait on their forge.
struct ForgeDemand {
  const Pool& pool;
  int jobs = 1;
};

class AllocationPlace final : public PlaceInLine {
 public:
  AllocationPlace(JobQueue& node, std::shared_ptr<ForgeDemand> demand)
      : node_(node), demand_(std::move(demand)) {}

  Reservation reserve() override { return node_.reserve(demand_->pool); }
  void stand_for(int jobs) override { demand_->jobs = jobs; }

 private:
  JobQueue& node_;
  std::shared_ptr<ForgeDemand> demand_;
};

class LoginNode final : public Node {
 public:
  LoginNode(const Executor& executor, Settings settings, std::vector<Pool> pools,
            fs::path state_folder, Setup setup)
      : tasks_(executor),
        settings_(std::move(settings)),
        pools_(std::move(pools)),
        state_folder_(std::move(state_folder)),
        numbers_(state_folder_),
        drains_(state_folder_, [this] { changed_.notify(); }),
        poller_(executor, machine_, settings_, state_folder_, [] {}),
        allocations_(settings_, state_folder_, std::move(setup),
                     std::bind_front(&LoginNode::count_waiting, this)) {}

  const Settings& settings() const override { return settings_; }
  const Machine& machine() const override { return machine_; }
  const std::vector<Pool>& pools() const override { return pools_; }
  const fs::path& state_folder() const override { return state_folder_; }
  health::HealthPoller& poller() override { return poller_; }
  Drains& drains() override { return drains_; }
  const std::string& pause_reason() const override { return drains_.pause_reason(); }
  bool stopping() const override { return stopping_; }
  bool stops_its_jobs() const override { return stop_reason_.has_value(); }

  // Only Slurm knows whether there is room, and it tells only those who ask for some.
  int capacity(const Pool& pool) override { return takes_jobs() ? jobs_to_ask_for(pool) : 0; }
  bool can_serve(const Pool& /*pool*/) override { return takes_jobs(); }
  bool is_large_enough(const Pool& /*pool*/) const override { return true; }
  int jobs_to_ask_for(const Pool& pool) const override {
    return allocations_.has_trouble(pool.name) ? 1 : settings_.slurm.max_pending;
  }

  // A job for [self-hosted] fits any pool, and must not lose its sandbox by chance.
  const Pool* pool_for(const Labels& wanted, const Pool* offered) const override {
    const auto has_one_node = [&](const Pool& pool) {
      return pool_settings(settings_, pool.name).slurm.nodes == 1;
    };
    if (has_one_node(*offered) || wanted.empty()) return offered;
    std::vector<Pool> others = pools_of_group(pools_, offered->group);
    std::erase_if(others, std::not_fn(has_one_node));
    const auto routed = route(others, labels_of_pool(*offered, wanted));
    return routed ? &*std::ranges::find(pools_, (*routed)->name, &Pool::name) : offered;
  }

  // GPUs, images, shares and GitHub's own runner are no matter of the login node's.
  bool is_held_elsewhere(const Gpu& /*gpu*/) const override { return false; }
  bool is_crowded() const override { return false; }
  bool should_let_others_ask(const std::string& /*source*/,
                             const std::string& /*repository*/) override {
    return false;
  }
  void admit(const NodeJob& /*runner*/, const Result<Job>& /*job*/) override {}
  void name_job(const NodeJob& /*runner*/, const Job& /*job*/) override {}
  void keep_images_fresh() override {}
  const char* gpu_pause_reason() override { return nullptr; }
  Array describe_shares() override { return {}; }

  Reservation reserve(const Pool& pool) override {
    start_waiting_jobs();
    const auto allocation = takes_jobs() ? allocations_.find_free(pool.name) : nullptr;
    if (!allocation) return {};
    auto room = std::make_shared<Room>();
    allocation->reservation = room;
    return {pool, std::move(room), changed_};
  }

  std::unique_ptr<PlaceInLine> queue_up(const Pool& pool,
                                        const std::string& /*repository*/) override {
    const auto demand = std::make_shared<ForgeDemand>(ForgeDemand{pool});
    std::erase_if(forge_demands_, [](const auto& each) { return each.expired(); });
    forge_demands_.push_back(demand);
    wake_.notify();
    return std::make_unique<AllocationPlace>(*this, demand);
  }

  Result<std::shared_ptr<NodeJob>> submit(Job job, const Pool& offered, Reservation reservation,
                                          std::string runner_name) override {
    if (auto started = recall(job.receipt)) return started;
    if (std::ranges::count(pools_, offered.name, &Pool::name) == 0) {
      return fail("the pool '{}' has left the runner's settings; run the job again", offered.name);
    }
    const Pool& pool =
        *choose_permitted_pool(settings_, pools_, job, pool_for(job.labels, &offered));
    TRY(check_permission(settings_, pool, job));
    TRY(check_time_limit(job, pool));
    const auto earlier = read_receipt(job.receipt, state_folder_);
    TRY_ASSIGN(const JobFolder folder, earlier ? *earlier : numbers_.create_folder());
    TRY_ASSIGN(auto accepted,
               RemoteJob::create(state_folder_, folder, std::move(job), pool, runner_name));
    if (stop_reason_) accepted->stop(*stop_reason_);
    jobs_.push_back(accepted);
    reservation.give_back_quietly();
    start_waiting_jobs();
    wake_.notify();
    return accepted;
  }

  std::shared_ptr<NodeJob> recall(const fs::path& receipt) override {
    const auto folder = read_receipt(receipt, state_folder_);
    if (!folder) return nullptr;
    const auto found = std::ranges::find(jobs_, folder->id(), &RemoteJob::id);
    if (found != jobs_.end()) return *found;
    const JobRecord record = folder->read_record().value_or(JobRecord());
    // It has run, but its allocation's mailbox is gone or Slurm was not enabled then.
    if (history::read_facts(*folder).value_or(history::Facts()).started) {
      const closing::Circumstances known{.cause = "The runner has lost track of this job.",
                                         .runner_at_fault = true,
                                         .lost_allocation = true};
      std::ignore = closing::close_job(*folder, JobCgroup(), known);
    }
    return recall_ended_job(*folder, record, pool_named(record.pool), machine_);
  }

  std::vector<std::shared_ptr<NodeJob>> jobs() const override {
    return {jobs_.begin(), jobs_.end()};
  }

  Array describe_jobs() override {
    Array described;
    for (const auto& job : jobs_) {
      if (job->state() != NodeJob::State::ended) described.emplace_back(job->describe());
    }
    return described;
  }

  Value describe_slurm() const override { return allocations_.describe(); }

  void adopt_jobs() override {
    for (const auto& allocation : allocations_.all()) {
      if (allocation->orders.job.empty()) continue;
      const JobFolder folder(state_folder_ / "jobs" / allocation->orders.job);
      jobs_.push_back(RemoteJob::adopt(folder, pool_named(allocation->pool), allocation));
    }
    tasks_.start("the allocations' mail", dispatch());
    tasks_.start("talking to Slurm", allocations_.run());
  }

  void wind_down() override {
    stopping_ = true;
    changed_.notify();
  }

  void stop(StopReason reason) override {
    stop_reason_ = reason;
    for (const auto& job : jobs_) {
      job->stop(reason);
    }
    wind_down();
  }

  Task<> finish() override {
    finishing_ = true;
    wake_.notify();
    co_await tasks_.join();
    co_await poller_.finish();
  }

 private:
  [[nodiscard]] bool takes_jobs() const { return !stopping_ && pause_reason().empty(); }

  // The settings may have lost the pool while its job ran.
  const Pool& pool_named(const std::string& name) {
    const auto found = std::ranges::find(pools_, name, &Pool::name);
    return found != pools_.end() ? *found : former_pools_.emplace_back(Pool{.name = name});
  }

  [[nodiscard]] Result<> check_time_limit(const Job& job, const Pool& pool) const {
    const auto usual = RunTimes(state_folder_, job, pool.name).estimate().value_or(RunTime()).usual;
    const auto limit = pool_settings(settings_, pool.name).slurm.time_limit;
    // A run that the limit has ended counts as a little longer, until Slurm's kill.
    if (usual <= limit + std::chrono::minutes(5)) return {};
    return fail(
        "this job usually takes {}, but allocations of the pool '{}' end after {}; raise its "
        "slurm_time_limit, or name another pool",
        describe_duration(usual), pool.name, describe_duration(limit));
  }

  [[nodiscard]] int count_waiting(const std::string& pool) const {
    auto count = std::ranges::count_if(jobs_, [&](const auto& job) {
      return job->wants_allocation() && job->pool().name == pool;
    });
    for (const auto& each : forge_demands_) {
      const auto demand = each.lock();
      if (demand && demand->pool.name == pool && takes_jobs()) count += demand->jobs;
    }
    return static_cast<int>(count);
  }

  // An allocation with too little time left is given back, since the next may need its GPUs.
  void start_waiting_jobs() {
    for (const auto& job : jobs_) {
      while (job->wants_allocation()) {
        const auto allocation = allocations_.find_free(job->pool().name);
        if (!allocation) break;
        allocation->is_given_up = !job->fits(*allocation);
        if (!allocation->is_given_up) job->start_in(allocation);
      }
    }
  }

  Task<> dispatch() {
    using namespace std::chrono_literals;
    while (!finishing_ || !jobs_.empty()) {
      drains_.look();
      co_await allocations_.read_mail();
      const auto present = jobs_;
      for (const auto& job : present) {
        co_await job->advance();
      }
      const auto ended = std::erase_if(
          jobs_, [](const auto& job) { return job->state() == NodeJob::State::ended; });
      start_waiting_jobs();
      if (!takes_jobs()) allocations_.give_up_unused();
      const bool has_room = std::ranges::any_of(
          pools_, [&](const Pool& pool) { return allocations_.find_free(pool.name) != nullptr; });
      if (ended > 0 || has_room) changed_.notify();
      if (ended > 0) co_await forget_jobs();
      const bool is_quiet = jobs_.empty() && allocations_.all().empty();
      if (!finishing_ || !jobs_.empty()) co_await wake_.wait_for(is_quiet ? 2s : mail_interval);
    }
    allocations_.finish();
  }

  Task<> forget_jobs() {
    const std::function<void()> work = [this] {
      forget_old_jobs(state_folder_, settings_.node.kept_jobs);
    };
    co_await run_blocking(work);
  }

  TaskGroup tasks_;
  Settings settings_;
  Machine machine_;
  std::vector<Pool> pools_;
  std::list<Pool> former_pools_;
  fs::path state_folder_;
  JobNumbers numbers_;
  Drains drains_;
  health::HealthPoller poller_;
  Allocations allocations_;
  std::vector<std::shared_ptr<RemoteJob>> jobs_;
  std::vector<std::weak_ptr<ForgeDemand>> forge_demands_;
  Notifier wake_;
  std::optional<StopReason> stop_reason_;
  bool stopping_ = false;
  bool finishing_ = false;
};

Result<> check_pool_for_slurm(const PoolSettings& pool, const SandboxSettings& sandbox) {
  if (pool.slurm.min_time_left >= pool.slurm.time_limit) {
    return fail("has a slurm_min_time_left that is not below its slurm_time_limit; lower it");
  }
  if (pool.hold == PoolHold::use) {
    return fail(R"(has hold = "use", but an allocation keeps its GPUs; remove the setting)");
  }
  if (pool.slurm.nodes > 1 && sandbox.isolation == Isolation::required) {
    return fail(
        "spans several nodes, so its jobs can have no sandbox, but sandbox.isolation is "
        "\"required\"; change one of them");
  }
  return {};
}

}  // namespace

Result<> check_settings(const Settings& settings) {
  if (settings.pools.empty()) {
    return bad_input(
        "slurm.enabled is true, but there is no [[pool]]; write one for each size of allocation, "
        "as the login node has no GPUs to derive them from");
  }
  if (settings.github.runner == GitHubRunner::official) {
    return bad_input("GitHub's own runner cannot run under Slurm; remove github.runner");
  }
  if (!settings.shares.empty()) {
    return bad_input("Slurm decides who gets GPUs next; remove each [[share]]");
  }
  for (const std::string& file : {settings.network.proxy_credentials_file,
                                  settings.cache.s3_credentials_file, settings.debug.relay_key}) {
    if (file.empty() || !is_within(file, credentials_folder())) continue;
    return bad_input(
        "the compute nodes cannot read the credential {}; name a file that they see, in place of "
        "'credential:'",
        file);
  }
  for (const PoolSettings& pool : settings.pools) {
    const auto checked = check_pool_for_slurm(pool, settings.sandbox);
    if (!checked) return bad_input("pool '{}' {}", pool.name, checked.error().message);
  }
  return check_commands();
}

Result<std::unique_ptr<Node>> open_login_node(const Executor& executor, Settings settings,
                                              const SettingsText& source,
                                              const fs::path& state_folder,
                                              const fs::path& description) {
  TRY(check_settings(settings));
  settings.github.runner = GitHubRunner::native;
  TRY_ASSIGN(settings.pools, pools_in_force(settings, Machine()));
  TRY_ASSIGN(std::vector<Pool> pools, make_pools(settings, Machine()));
  Setup setup{.build = std::string(version_commit()),
              .settings = {settings.file, source.text},
              .machine = description.empty() ? "" : fs::absolute(description).string(),
              .environment = inherited_environment()};
  return std::make_unique<LoginNode>(executor, std::move(settings), std::move(pools),
                                     fs::canonical(state_folder), std::move(setup));
}

}  // namespace gpu_runner::slurm
