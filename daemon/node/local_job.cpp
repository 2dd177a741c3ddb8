#include "daemon/node/local_job.hpp"

#include <sys/resource.h>
#include <sys/wait.h>

#include <algorithm>
#include <string_view>
#include <utility>

#include "agent/common/engine/host_engine.hpp"
#include "agent/contract/job_socket.hpp"
#include "agent/contract/spec_files.hpp"
#include "daemon/loop/log.hpp"
#include "daemon/node/agent_spec.hpp"
#include "daemon/node/closing/cleanup.hpp"
#include "daemon/node/closing/verdict.hpp"
#include "daemon/node/history/facts.hpp"
#include "daemon/node/scheduler/kinds.hpp"
#include "daemon/state/job_folder.hpp"
#include "support/crypto.hpp"
#include "support/disk_room.hpp"
#include "support/host.hpp"
#include "support/text.hpp"

namespace gpu_runner {
namespace {

LogFields fields_of(const JobFolder& job) {
  const history::Facts facts = history::read_facts(job).value_or(history::Facts());
  LogFields fields{{"GPU_RUNNER_JOB", job.id()},
                   {"GPU_RUNNER_JOB_NAME", facts.name},
                   {"GPU_RUNNER_REPOSITORY", facts.repository},
                   {"GPU_RUNNER_WORKFLOW", facts.workflow},
                   {"GPU_RUNNER_POOL", facts.pool}};
  for (const auto& gpu : facts.gpus) {
    fields.emplace_back("GPU_RUNNER_GPU", gpu);
  }
  return fields;
}

// In systemd's journal, the line carries the job's fields.
template <typename... Args>
void log_job(LogLevel level, const JobFolder& job, fmt::format_string<Args...> format,
             Args&&... args) {
  write_log(level, fmt::format(format, std::forward<Args>(args)...),
            is_logging_to_system_journal() ? fields_of(job) : LogFields());
}

StopRequest request_for(StopReason reason) {
  if (reason == StopReason::cancelled) return cancel_request;
  return reason == StopReason::shutdown ? shutdown_request : kill_request;
}

std::string describe(const std::vector<Gpu>& gpus) {
  return gpus.empty() ? "" : " on " + join(texts_of(gpus, &Gpu::pci), ", ");
}

// An error if so many GPUs are out of service that a job of this pool would wait for a person.
Result<> check_in_service(health::HealthPoller& poller, const Pool& pool) {
  if (pool.gpus == 0) return {};
  const health::GpuHealth& health = poller.health();
  const auto is_out = [&](std::size_t gpu) {
    return poller.is_out_of_service(gpu) ||
           std::ranges::count(pool.avoided_cards, health.machine.gpus[gpu].pci) > 0;
  };
  const auto kinds = kinds_of(health.machine);
  std::string example = join(health.machine.warnings, "; ");
  for (const GpuKind* kind : kinds_for(pool, kinds)) {
    if (std::ssize(kind->gpus) - std::ranges::count_if(kind->gpus, is_out) >= pool.gpus) return {};
    example = health.describe_condition(*std::ranges::find_if(kind->gpus, is_out));
  }
  if (example.empty()) return {};
  return fail("too few GPUs are in service for pool {}; {}", pool.name, example);
}

// Reaps it, and closes its descriptor. That takes for ever if it is stuck in a driver.
Task<AgentExit> wait_for_agent(AgentHandle& agent) {
  co_await wait_readable(agent.process.get());
  agent.process.reset();
  int status = 0;
  rusage used{};
  // An agent that was taken over is another's child.
  if (::wait4(agent.id, &status, WNOHANG, &used) <= 0) co_return AgentExit();
  JobUsage usage{.peak_memory_bytes = static_cast<std::uint64_t>(used.ru_maxrss) * kib};
  for (const timeval& time : {used.ru_utime, used.ru_stime}) {
    usage.cpu_seconds += static_cast<double>(time.tv_sec) + static_cast<double>(time.tv_usec) / 1e6;
  }
  co_return AgentExit{WIFSIGNALED(status) ? 128 + WTERMSIG(status) : WEXITSTATUS(status), usage};
}

// Kills what is left there, such as containers.
Task<> empty_cgroup(const JobCgroup& cgroup) {
  constexpr std::chrono::seconds round(1);
  bool empty = cgroup.folder().empty();
  const std::function<void()> kill = [&] { empty = cgroup.kill_all(round); };
  while (!empty) {
    co_await run_blocking(kill);
    if (!empty) co_await sleep_for(round);
  }
}

}  // namespace

Result<std::shared_ptr<LocalJob>> LocalJob::create(JobFolder folder, AgentSpec spec,
                                                   const Pool& pool, health::HealthPoller& poller,
                                                   PreforkedAgent& preforked) {
  TRY_ASSIGN(auto lock, folder.try_lock());
  if (!lock) return fail("the folder of the new job {} is in use", folder.id());
  // An earlier daemon may have left it waiting, also for its second try.
  const bool is_new = !path_exists(folder.journal());
  JobRecord record{
      .name = spec.worker.job.name, .pool = pool.name, .receipt = spec.worker.job.receipt};
  if (!is_new) record.avoided_cards = folder.read_record().value_or(JobRecord()).avoided_cards;
  TRY(folder.write_record(record));
  if (is_new) TRY(JournalWriter::create(folder.journal()));
  auto facts = is_new ? std::nullopt : history::read_facts(folder);
  if (!facts) facts = history::note_accepted(folder, spec.worker.job, pool.name);
  if (!record.receipt.empty()) TRY(write_receipt(record.receipt, folder));

  auto job = std::make_shared<LocalJob>(std::move(folder), std::move(*lock), std::move(record),
                                        pool, poller);
  job->facts_ = std::move(*facts);
  job->spec_ = std::move(spec);
  job->preforked_ = &preforked;
  return job;
}

std::shared_ptr<LocalJob> LocalJob::adopt(Orphan orphan, const Pool& pool, Room room,
                                          health::HealthPoller& poller) {
  auto job = std::make_shared<LocalJob>(orphan.folder, std::move(orphan.lock), orphan.record, pool,
                                        poller);
  job->facts_ = history::read_facts(job->folder_).value_or(history::Facts{.accepted = now()});
  job->state_ = State::running;
  job->exit_.emplace();
  if (orphan.agent) {
    job->agent_ = std::move(*orphan.agent);
    job->supervisor_.connect(job->folder_.path());
  }
  if (orphan.record.start) job->keep_time(*orphan.record.start);
  job->slot_ = std::move(room.slot);
  job->lease_ = std::move(room.lease);
  if (job->slot_) job->cgroup_ = JobCgroup(orphan.record.cgroup);
  if (job->lease_) {
    job->gpus_ = job->lease_->gpus;
    job->lease_->health.take_over();
  }
  log_job(LogLevel::info, job->folder_, "job {} ({}) is adopted in pool {}{}", job->id_,
          job->name(), pool.name, describe(job->gpus_));
  return job;
}

LocalJob::LocalJob(JobFolder folder, Fd lock, JobRecord record, const Pool& pool,
                   health::HealthPoller& poller)
    : folder_(std::move(folder)),
      lock_(std::move(lock)),
      id_(folder_.id()),
      record_(std::move(record)),
      pool_(pool),
      poller_(poller) {
  if (record_.is_second_try()) second_pool_ = pool_avoiding(pool, record_.avoided_cards);
}

void LocalJob::stop(StopReason reason) {
  is_called_off_ = true;
  halt(reason);
}

void LocalJob::halt(StopReason reason) {
  if (state_ == State::ended) return;
  if (!stop_reason_) {
    stop_reason_ = reason;
    stopped_at_ = health::Clock::now();
  }
  if (state_ == State::running) expect_death(health::Clock::now() + cancel_timeout_);
  // GitHub's own runner reports by itself, and only a shutdown makes it say that the job failed.
  const bool must_fail = has_job_arrived() && stopped_for_gpu_ && reason == StopReason::cancelled;
  const StopRequest request = request_for(must_fail ? StopReason::shutdown : reason);
  const auto sent = supervisor_.ask_to_stop(request.name);
  if (!sent && agent_ && agent_->process) signal_process(agent_->process, request.signal);
  changed_.notify();
}

void LocalJob::refuse(const Error& reason) {
  log_job(LogLevel::warning, folder_, "job {} ({}) is refused: {}", id_, name(), reason.message);
  agent_ = Failure(reason);
}

void LocalJob::stop_for_memory(std::uint64_t shared_bytes) {
  if (stopped_for_memory_) return;
  log_job(LogLevel::warning, folder_, "job {} is stopped, as the node is short of memory", id_);
  stopped_for_memory_ = shared_bytes;
  stop(StopReason::killed);
}

void LocalJob::start(Room room) {
  slot_ = std::move(room.slot);
  lease_ = std::move(room.lease);
  if (!lease_ && images_ == Images::ready) begin();
  changed_.notify();
}

void LocalJob::set_images(Images images) {
  images_ = images;
  if (images == Images::pulling) give_back_room();
  if (images == Images::ready && is_wanted() && slot_ && !lease_) begin();
  changed_.notify();
}

Task<> LocalJob::run_to_end(BlockingQueue& closings) {
  if (wants_room() && pool_.gpus > 0) note(fmt::format("Waiting for room in pool {}", pool_.name));
  co_await wait_for_fit_gpus();
  TaskGroup guards(poller_.executor());
  if (exit_) {
    has_processes_ = true;
    if (slot_ && slot_->on_demand) {
      const LeaseKeeper::Job parts{folder_, record_, supervisor_.socket(), *slot_, lease_,
                                   gpus_,   changed_};
      keeper_ = std::make_unique<LeaseKeeper>(parts, poller_.health().machine);
      guards.start("leasing GPUs to job " + id_,
                   keeper_->run([this] { return !has_processes_ || is_stuck(); }));
    }
    if (lease_ || keeper_) guards.start("guarding job " + id_, stop_if_a_gpu_dies());
    if (supervisor_.socket()) guards.start("listening to job " + id_, listen_to_supervisor());
    guards.start("following job " + id_, follow_processes());
  }
  while ((has_processes_ && !is_stuck()) || (keeper_ && keeper_->is_ending_lease())) {
    co_await changed_.wait_for(std::chrono::seconds(1));
  }
  // A process that is stuck in a driver must not keep the result from the forge.
  const bool stuck = has_processes_;
  closing::Circumstances known = circumstances();
  if (lease_) known.gpus = co_await lease_->health.end();
  known.gpus = gpu_records(std::move(known.gpus));
  co_await close(std::move(known), closings);
  log_job(LogLevel::info, folder_, "job {} ({}) ended{}: {}{}", id_, name(),
          is_between_tries_ ? " its first try" : "", to_string(ending_.result),
          ending_.verdict.is_null() ? "" : "; verdict: " + ending_.verdict["kind"].string());
  state_ = is_between_tries_ ? State::waiting : State::ended;
  changed_.notify();
  if (stuck) co_await outwait_stuck_processes();
  const std::function<void()> clear_up = [this] { remove_cgroup(); };
  if (!cgroup_.folder().empty()) co_await run_blocking(clear_up);
  if (lease_) co_await lease_->health.hand_over();
  lease_.reset();
  co_await guards.join();
  give_back_room();
}

Result<Pool> LocalJob::plan_second_try(const std::vector<health::GpuRecord>& gpus) const {
  if (submission_ && !*submission_) return Failure(submission_->error());
  if (is_called_off_ || !slot_) return fail("it was stopped");
  if (has_processes_) return fail("a process of it cannot be killed");
  Pool pool = pool_after(pool_, gpus);
  if (pool.avoided_cards.empty()) return fail("no GPU had a fault");
  bool can_serve = false;
  slot_->change([&](WaitingLine& line) { can_serve = line.scheduler().can_serve(pool); });
  if (!can_serve) return fail("the node has too few other GPUs in service");
  return pool;
}

Task<> LocalJob::close(closing::Circumstances known, BlockingQueue& closings) {
  JobRecord next{.name = record_.name, .pool = record_.pool, .receipt = record_.receipt};
  Pool next_pool;
  if (submission_ && has_started() && !record_.is_second_try()) {
    known.second_try = plan_second_try(known.gpus).map([&](const Pool& pool) { next_pool = pool; });
    next.avoided_cards = next_pool.avoided_cards;
  }
  const bool is_stuck = has_processes_;
  Result<> cleared;
  const std::function<void()> work = [&] {
    if (!is_stuck) free_room();
    if (next.is_second_try()) {
      remove_job_files(folder_);
      if (has_job_files(folder_)) known.second_try = fail("its files cannot be removed");
    }
    ending_ = close_try(known);
    if (!closing::goes_on(known, ending_)) return;
    remove_cgroup();
    cleared = clear_first_try(folder_, next);
  };
  if (has_started()) {
    co_await run_blocking(work);
  } else {
    co_await closings.run(work);
  }
  is_between_tries_ = closing::goes_on(known, ending_);
  if (!is_between_tries_) {
    submission_.reset();
    co_return;
  }
  record_ = std::move(next);
  second_pool_ = std::move(next_pool);
  cgroup_ = JobCgroup();
  if (!cleared) agent_ = Failure(cleared.error());
}

void LocalJob::prepare_second_try(AgentSpec spec, PreforkedAgent& preforked) {
  facts_ = history::read_facts(folder_).value_or(facts_);
  spec_ = std::move(spec);
  preforked_ = &preforked;
  submission_.reset();
  keeper_.reset();
  exit_.reset();
  supervisor_ = SupervisorLink();
  if (agent_) agent_ = AgentHandle();
  if (!is_called_off_) stop_reason_.reset();
  gpus_.clear();
  peak_memory_bytes_ = 0;
  stopped_for_gpu_ = false;
  time_limit_ = killed_at_ = health::Clock::time_point::max();
  is_between_tries_ = false;
}

Task<> LocalJob::wait_for_fit_gpus() {
  const StopCheck should_stop = [this] { return is_stopped(); };
  while (is_wanted()) {
    if (lease_) {
      repair_is_overdue_ = nullptr;
      const auto fit = co_await lease_->health.check(should_stop);
      if (fit) {
        begin();
        co_return;
      }
      if (!stop_reason_) note(fit.error().message + "; waiting for another");
      give_back_room();
      changed_.notify();
    } else if (const auto servable = outwait_repair(check_in_service(poller_, wanted_pool()));
               !servable) {
      agent_ = Failure(servable.error());
    } else {
      co_await changed_.wait_for(std::chrono::seconds(1));
    }
  }
  if (state_ == State::waiting) give_back_room();
}

// A forge cannot take its job back. Whoever started `run` is there, and would rather know at once.
Result<> LocalJob::outwait_repair(Result<> in_service) {
  const Milliseconds limit = poller_.settings().repair_wait;
  if (in_service) repair_is_overdue_ = nullptr;
  if (in_service || record_.receipt.empty() || limit.count() == 0) return in_service;
  const std::string& cause = in_service.error().message;
  if (!repair_is_overdue_) {
    repair_is_overdue_ = health::after(limit);
    const std::string line =
        fmt::format("Waiting up to {} for a repair: {}", describe_duration(limit), cause);
    note(line);
    log_job(LogLevel::warning, folder_, "job {}: {}", id_, line);
  }
  if (!repair_is_overdue_()) return {};
  return fail("{}, still after {} (health.repair_wait)", cause, describe_duration(limit));
}

void LocalJob::give_back_room() {
  lease_.reset();
  slot_.reset();
}

void LocalJob::begin() {
  if (lease_) gpus_ = lease_->gpus;
  facts_.started = history::note_started(folder_, gpus_, wanted_pool());
  const std::vector<Gpu> gpus = slot_->on_demand ? candidates() : gpus_;
  const Grant grant{poller_.health().machine, wanted_pool(), slot_->settings, gpus,
                    slot_->allotment};
  spec_ = with_grant(std::move(spec_), folder_.path(), grant);
  spec_.worker.is_second_try = record_.is_second_try();
  if (lease_) lease_->health.begin();
  record_.start = {.boot = boot_id(),
                   .time = now(),
                   .time_limit = spec_.host.time_limit,
                   .cancel_timeout = spec_.host.cancel_timeout,
                   .on_demand = slot_->on_demand};
  std::ranges::transform(gpus_, std::back_inserter(record_.start->gpus), &Gpu::id);
  if (!slot_->allotment.shared || slot_->on_demand) record_.start->cpus = slot_->allotment.cpus;
  keep_time(*record_.start);
  if (const auto launched = launch(); !launched) agent_ = Failure(launched.error());
  spec_ = {};
  state_ = State::running;
  log_job(LogLevel::info, folder_, "job {} ({}) started in pool {}{}", id_, name(), pool_.name,
          describe(gpus_));
  changed_.notify();
}

void LocalJob::keep_time(const JobStart& start) {
  cancel_timeout_ = start.cancel_timeout;
  if (start.time_limit.count() == 0) return;
  timed_from_ = health::Clock::now();
  time_limit_ = timed_from_ + (start.time + start.time_limit - now());
}

health::Clock::time_point LocalJob::time_limit() const {
  const bool has_none = time_limit_ == health::Clock::time_point::max();
  return has_none ? time_limit_ : time_limit_ + waited_for_gpus();
}

bool LocalJob::is_stuck() const {
  constexpr Milliseconds least_patience(5000);
  const auto patience = std::max(poller_.settings().handover_timeout, least_patience);
  const auto time = health::Clock::now() - patience;
  return time >= killed_at_ || time - cancel_timeout_ >= std::max(time_limit(), timed_from_);
}

NodeJob::Phase LocalJob::phase() const {
  if (images_ == Images::pulling) return Phase::pulling_images;
  if (!slot_ || !slot_->on_demand || lease_) return Phase::on_gpus;
  return waits_for_gpus() ? Phase::waiting_for_gpus : Phase::preparing;
}

const std::vector<Gpu>& LocalJob::gpus() const {
  static const std::vector<Gpu> none;
  return state_ == State::running && phase() != Phase::on_gpus ? none : gpus_;
}

std::vector<Gpu> LocalJob::candidates() const {
  std::vector<Gpu> gpus = poller_.health().machine.gpus;
  const std::string kind = slot_->on_demand.value_or(OnDemandClaim()).kind;
  std::erase_if(gpus, [&](const Gpu& gpu) { return kind_name(gpu.model, gpu.profile) != kind; });
  return gpus;
}

std::vector<health::GpuRecord> LocalJob::gpu_records(std::vector<health::GpuRecord> present) const {
  return keeper_ ? keeper_->with_earlier(std::move(present)) : present;
}

std::uint64_t LocalJob::measure_memory() {
  if (state_ != State::running || pool_.gpus == 0 || !slot_) return 0;
  const std::uint64_t bytes = measure_working_memory(cgroup_);
  peak_memory_bytes_ = std::max(peak_memory_bytes_, bytes);
  return bytes;
}

bool LocalJob::goes_on_waiting() {
  if (stop_reason_ || health::Clock::now() >= time_limit()) {
    // The step that is being stopped gets its signal first, and so does not go on.
    if (health::Clock::now() >= stopped_at_ + std::chrono::seconds(2)) keeper_->refuse();
    return false;
  }
  const OnDemandClaim claim = slot_->on_demand.value_or(OnDemandClaim());
  auto servable = outwait_repair(
      check_in_service(poller_, {.name = pool_.name, .gpus = claim.gpus, .model = claim.kind}));
  if (std::ssize(candidates()) < claim.gpus)
    servable = fail("the node has too few {} now", claim.kind);
  if (servable) return true;
  lack_of_gpus_ = "The job could not get its GPUs: " + servable.error().message;
  stopped_for_gpu_ = true;
  stop(StopReason::cancelled);
  return false;
}

// Its programs would hang until the time-out, and hold its other GPUs. The grace lets them fail in
// their own words.
Task<> LocalJob::stop_if_a_gpu_dies() {
  StopCheck grace_is_over;
  while (!grace_is_over || !grace_is_over()) {
    if (state_ != State::running) co_return;
    if (!lease_ || !lease_->health.has_dead_gpu()) {
      grace_is_over = nullptr;
    } else if (!grace_is_over) {
      grace_is_over = health::after(poller_.settings().fault_grace);
      continue;
    }
    co_await changed_.wait_for(poller_.settings().interval);
  }
  if (state_ != State::running || stop_reason_) co_return;
  log_job(LogLevel::warning, folder_, "job {} is stopped, as one of its GPUs is dead", id_);
  stopped_for_gpu_ = true;
  halt(StopReason::cancelled);
}

void LocalJob::expect_death(health::Clock::time_point killed) {
  killed_at_ = std::min(killed_at_, killed);
}

Task<> LocalJob::listen_to_supervisor() {
  const auto hear_report = [this](const Value& report) {
    if (!keeper_ || !has_processes_) return;
    if (lease_) repair_is_overdue_ = nullptr;
    keeper_->hear(decode_report(report));
  };
  return supervisor_.listen({.verdict_so_far = [this] { return verdict_so_far(); },
                             .on_arrival = [this] { changed_.notify(); },
                             .on_gpu_report = hear_report});
}

void LocalJob::rename(const Job& job) {
  const bool is_news = std::exchange(record_.name, job.name) != job.name;
  if (const auto written = folder_.write_record(record_); !written) {
    log_warning("job {}: {}", id_, written.error().message);
  }
  facts_ = history::note_admitted(folder_, job);
  if (!is_news) return;
  log_job(LogLevel::info, folder_, "job {} is {}, on GitHub's own runner", id_, name());
}

void LocalJob::admit(const Result<Admission>& admission) const {
  const auto file = admission.and_then(write_admission);
  if (!file) {
    log_job(LogLevel::warning, folder_, "job {} gets no caches and volumes: {}", id_,
            file.error().message);
  }
  supervisor_.admit(file);
}

Task<> LocalJob::follow_processes() {
  if (agent_->process) exit_ = co_await wait_for_agent(*agent_);
  supervisor_.hang_up();
  expect_death(health::Clock::now());
  co_await empty_cgroup(cgroup_);
  // An agent that was taken over had the only copies of the locks.
  if (lease_) lease_->lock_again();
  if (!lock_) lock_ = folder_.try_lock().value_or(std::nullopt).value_or(Fd());
  has_processes_ = false;
  changed_.notify();
}

Task<> LocalJob::outwait_stuck_processes() {
  log_job(LogLevel::error, folder_,
          "job {} has a process that cannot be killed, so it keeps its lease", id_);
  if (lease_) lease_->health.set_stuck(true);
  while (has_processes_) {
    co_await changed_.wait();
  }
  if (lease_) lease_->health.set_stuck(false);
}

std::optional<closing::Verdict> LocalJob::verdict_so_far() const {
  const auto gpus =
      gpu_records(lease_ ? lease_->health.records() : std::vector<health::GpuRecord>());
  return closing::judge({.usage = measure_usage(cgroup_, folder_.path()), .gpus = gpus});
}

void LocalJob::advise_debug_session() const {
  if (state_ != State::running || !slot_ || !has_debug_session()) return;
  if (const auto verdict = verdict_so_far()) supervisor_.advise_debug_session(*verdict);
}

Result<> LocalJob::launch() {
  if (spec_.host.sandbox.enabled) {
    auto cgroup = JobCgroup::create(fmt::format("gpu-runner-job-{}-{}", id_, random_hex(4)),
                                    spec_.host.resources, spec_.host.sandbox);
    if (cgroup) {
      cgroup_ = std::move(*cgroup);
      record_.cgroup = cgroup_.folder();
    } else {
      log_job(LogLevel::warning, folder_, "job {} has no cgroup of its own: {}", id_,
              cgroup.error().message);
    }
  }
  TRY(folder_.write_record(record_));
  std::vector<int> locks{lock_.get()};
  if (lease_) std::ranges::transform(lease_->locks(), std::back_inserter(locks), &Fd::get);
  TRY_ASSIGN(const JournalWriter writer, JournalWriter::append_to(journal()));
  TRY_ASSIGN(agent_, launch_agent(spec_, writer, locks, cgroup_.for_agent(), *preforked_));
  supervisor_.connect(folder_.path());
  exit_.emplace();
  return {};
}

void LocalJob::note(std::string_view line) const {
  auto writer = JournalWriter::append_to(journal());
  if (!writer) return;
  writer->write(0, LogLine{line});
  writer->flush();
}

closing::Circumstances LocalJob::circumstances() const {
  const bool cancelled =
      stop_reason_ && *stop_reason_ != StopReason::shutdown && !stopped_for_memory_;
  closing::Circumstances known{
      .result = cancelled ? Outcome::cancelled : Outcome::failure,
      .runner_at_fault = !agent_ || stop_reason_ == StopReason::shutdown || !lack_of_gpus_.empty(),
      .stopped_for_gpu = stopped_for_gpu_,
      .past_time_limit = health::Clock::now() >= time_limit()};
  known.working_memory_bytes = peak_memory_bytes_;
  if (exit_) known.usage = exit_->usage;
  if (known.usage) known.usage->ran_out_of_memory = stopped_for_memory_.has_value();
  known.cause = cause_of_end();
  return known;
}

std::string LocalJob::cause_of_end() const {
  if (!agent_) return "The job could not be started: " + agent_.error().message;
  if (has_processes_) return "A process of the job is stuck in the kernel, and cannot be killed.";
  if (!lack_of_gpus_.empty()) return lack_of_gpus_;
  if (stopped_for_memory_) {
    return fmt::format(
        "The job was stopped because it kept {} in shared memory, such as /dev/shm, while the node "
        "needed that for jobs which have memory set aside.",
        describe_size(*stopped_for_memory_));
  }
  if (stop_reason_ == StopReason::shutdown) return "The runner has received a shutdown signal.";
  if (stop_reason_) return "The job was cancelled.";
  if (!slot_) return "The node restarted while this job ran.";
  if (path_exists(out_of_disk_marker(folder_.path())))
    return "The job has used up its room on the disk.";
  if (!exit_ || !exit_->status) return "The job's agent ended unexpectedly.";
  return fmt::format("The job's agent ended unexpectedly with exit status {}.", *exit_->status);
}

// To delete a large tree takes long, so it waits until after the closing, unless that needs the
// room.
void LocalJob::free_room() const {
  if (room_of(folder_.path()).is_full() || path_exists(out_of_disk_marker(folder_.path()))) {
    remove_job_files(folder_);
  }
  // If this fails, so does remove_job_files(), which says why.
  std::ignore = engine::remove_containers(folder_.path());
}

JobEnded LocalJob::close_try(closing::Circumstances known) const {
  const std::string output = read_file(agent_output_file(folder_.path()), mib).value_or("");
  if (!output.empty()) {
    log_job(LogLevel::error, folder_, "the agent of job {} said: {}", id_, trim(output));
  }
  known.cause = std::string(trim(fmt::format("{} {}", known.cause, utf8_prefix(output, 4 * kib))));
  return closing::close_job(folder_, cgroup_, known);
}

void LocalJob::remove_cgroup() const {
  if (const auto removed = cgroup_.remove(); !removed) log_warning("{}", removed.error().message);
}

}  // namespace gpu_runner
