#include "daemon/node/local_job.hpp"

#include <sys/resource.h>
#include <sys/wait.h>

#include "agent/container/gate/leftovers.hpp"
#include "agent/process/signals.hpp"
#include "daemon/loop/log.hpp"
#include "daemon/node/agent_spec.hpp"
#include "daemon/node/pool_limits.hpp"
#include "support/crypto.hpp"
#include "support/text.hpp"

namespace gpu_runner {
namespace {

int signal_for(StopReason reason) {
  if (reason == StopReason::cancelled) return cancel_signal;
  return reason == StopReason::shutdown ? shutdown_signal : kill_signal;
}

std::string describe(const std::vector<Gpu>& gpus) {
  std::string text;
  for (const auto& gpu : gpus) {
    text += (text.empty() ? " on " : ", ") + gpu.pci;
  }
  return text;
}

// Gives the exit status as wait_for_child() does. The memory is that of the largest process.
int reap(pid_t id, JobUsage& usage) {
  int status = 0;
  rusage used{};
  if (::wait4(id, &status, 0, &used) < 0) return -1;
  for (const timeval& time : {used.ru_utime, used.ru_stime}) {
    usage.cpu_seconds += static_cast<double>(time.tv_sec) + static_cast<double>(time.tv_usec) / 1e6;
  }
  usage.peak_memory_bytes = static_cast<std::uint64_t>(used.ru_maxrss) * kib;
  return WIFSIGNALED(status) ? 128 + WTERMSIG(status) : WEXITSTATUS(status);
}

}  // namespace

Result<std::shared_ptr<LocalJob>> LocalJob::create(JobFolder folder, AgentSpec spec,
                                                   const Pool& pool, health::Watch& health) {
  TRY_ASSIGN(auto lock, folder.try_lock());
  if (!lock) return fail("the folder of the new job {} is in use", folder.id());
  TRY(folder.write_record({spec.job.name}));
  TRY(JournalWriter::create(folder.journal()));
  spec.job_folder = folder.path();
  return std::make_shared<LocalJob>(std::move(folder), std::move(*lock), std::move(spec), pool,
                                    health);
}

LocalJob::LocalJob(JobFolder folder, Fd lock, AgentSpec spec, const Pool& pool,
                   health::Watch& health)
    : folder_(std::move(folder)),
      lock_(std::move(lock)),
      id_(folder_.id()),
      name_(spec.job.name),
      pool_(pool),
      health_(health),
      spec_(std::move(spec)) {}

void LocalJob::stop(StopReason reason) {
  if (state_ == State::ended) return;
  if (!stop_reason_) stop_reason_ = reason;
  if (agent_ && agent_->process) signal_process(agent_->process, signal_for(reason));
  changed_.notify();
}

void LocalJob::start(std::unique_ptr<HeldLease> lease) {
  lease_ = std::move(lease);
  custody_.emplace(health_, lease_->gpus);
  if (lease_->gpus.empty()) begin();
  changed_.notify();
}

Task<> LocalJob::run_to_end() {
  if (wants_lease() && pool_.gpus > 0) note(fmt::format("Waiting for room in pool {}", pool_.name));
  co_await wait_for_fit_gpus();
  TaskGroup guards(health_.executor());
  if (agent_ && agent_->process) {
    if (!gpus_.empty()) guards.start("guarding job " + id_, stop_if_a_gpu_dies());
    co_await wait_readable(agent_->process.get());
  }
  health::Circumstances known = circumstances();
  if (custody_) known.gpus = co_await custody_->end();
  const std::function<void()> work = [this, &known] { clear_up(std::move(known)); };
  co_await run_blocking(work);
  log_info("job {} ({}) ended: {}{}", id_, name_, to_string(ending_.result),
           ending_.verdict.is_null() ? "" : "; verdict: " + ending_.verdict["kind"].string());
  state_ = State::ended;
  changed_.notify();
  if (custody_) co_await custody_->hand_over();
  lease_.reset();
  co_await guards.join();
}

Task<> LocalJob::wait_for_fit_gpus() {
  const StopCheck is_stopped = [this] { return stop_reason_.has_value(); };
  while (is_wanted()) {
    if (custody_) {
      const auto fit = co_await custody_->check(is_stopped);
      if (fit) {
        begin();
        co_return;
      }
      if (!stop_reason_) note(fit.error().message + "; waiting for another");
      custody_.reset();
      lease_.reset();
      changed_.notify();
    } else if (const auto servable = health::check_in_service(health_, pool_); !servable) {
      agent_ = Failure(servable.error());
    } else {
      co_await changed_.wait_for(std::chrono::seconds(1));
    }
  }
  if (state_ == State::waiting) custody_.reset();
}

void LocalJob::begin() {
  gpus_ = lease_->gpus;
  add_lease(spec_, health_.ward().machine, *lease_);
  add_pool_limits(spec_, health_.ward().machine, lease_->settings.limits);
  if (custody_) custody_->begin();
  if (spec_.job.time_limit.count() > 0) time_limit_ = health::Clock::now() + spec_.job.time_limit;
  if (const auto launched = launch(); !launched) agent_ = Failure(launched.error());
  spec_ = {};
  state_ = State::running;
  log_info("job {} ({}) started in pool {}{}", id_, name_, pool_.name, describe(gpus_));
  changed_.notify();
}

// Its programs would hang until the time-out, and hold its other GPUs. The grace lets them fail in
// their own words.
Task<> LocalJob::stop_if_a_gpu_dies() {
  while (state_ == State::running && custody_ && !custody_->has_dead_gpu()) {
    co_await changed_.wait_for(health_.settings().interval);
  }
  const StopCheck grace_is_over = health::after(health_.settings().fault_grace);
  while (state_ == State::running && !grace_is_over()) {
    co_await changed_.wait_for(health_.settings().interval);
  }
  if (state_ != State::running || stop_reason_) co_return;
  log_warning("job {} is stopped, as one of its GPUs is dead", id_);
  stopped_for_gpu_ = true;
  stop(StopReason::cancelled);
}

Result<> LocalJob::launch() {
  if (spec_.sandbox.enabled) {
    auto cgroup = JobCgroup::create(fmt::format("gpu-runner-job-{}-{}", id_, random_hex(4)), spec_);
    if (cgroup) {
      cgroup_ = std::move(*cgroup);
      TRY(folder_.write_record({name_, cgroup_.folder()}));
    } else {
      log_warning("job {} has no cgroup of its own: {}", id_, cgroup.error().message);
    }
  }
  std::vector<int> locks = lease_->lock_descriptors();
  locks.push_back(lock_.get());
  TRY_ASSIGN(const JournalWriter writer, JournalWriter::append_to(journal()));
  TRY_ASSIGN(agent_, launch_agent(spec_, writer, locks, cgroup_.for_agent()));
  return {};
}

void LocalJob::note(std::string_view line) const {
  auto writer = JournalWriter::append_to(journal());
  if (!writer) return;
  writer->write(0, LogLine{line});
  writer->flush();
}

// Reaps the agent, which has ended.
health::Circumstances LocalJob::circumstances() {
  const bool cancelled = stop_reason_ && *stop_reason_ != StopReason::shutdown;
  health::Circumstances known{.result = cancelled ? Outcome::cancelled : Outcome::failure,
                              .runner_at_fault = !agent_ || stop_reason_ == StopReason::shutdown,
                              .stopped_for_gpu = stopped_for_gpu_,
                              .past_time_limit = health::Clock::now() >= time_limit_};
  int status = 0;
  if (agent_ && agent_->process) {
    status = reap(agent_->id, known.usage.emplace());
    agent_->process.reset();
  }
  known.cause = cause_of_end(status);
  return known;
}

std::string LocalJob::cause_of_end(int status) const {
  if (!agent_) return "The job could not be started: " + agent_.error().message;
  if (stop_reason_ == StopReason::shutdown) return "The runner has received a shutdown signal.";
  if (stop_reason_) return "The job was cancelled.";
  return fmt::format("The job's agent ended unexpectedly with exit status {}.", status);
}

void LocalJob::clear_up(health::Circumstances known) {
  // The GPUs stay leased for as long as a process of the job cannot be killed.
  while (!cgroup_.kill_all(std::chrono::seconds(30))) {
    log_error("job {} has a process that cannot be killed, so its GPUs stay leased", id_);
  }
  // If this fails, so does remove_job_files(), which says why.
  std::ignore = gate::remove_containers(folder_.path());
  const std::string output = read_file(agent_output_file(folder_.path()), mib).value_or("");
  if (!output.empty()) log_error("the agent of job {} said: {}", id_, trim(output));
  known.cause = std::string(trim(fmt::format("{} {}", known.cause, utf8_prefix(output, 4 * kib))));
  ending_ = health::close_job(folder_, cgroup_, known);
  if (const auto removed = cgroup_.remove(); !removed) log_warning("{}", removed.error().message);
}

}  // namespace gpu_runner
