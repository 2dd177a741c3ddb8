#include "daemon/node/local_job.hpp"

#include "agent/container/gate/leftovers.hpp"
#include "agent/process/signals.hpp"
#include "daemon/loop/log.hpp"
#include "daemon/node/agent_spec.hpp"
#include "daemon/node/pool_limits.hpp"
#include "daemon/store/cleanup.hpp"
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

}  // namespace

Result<std::shared_ptr<LocalJob>> LocalJob::create(JobFolder folder, AgentSpec spec,
                                                   const Pool& pool) {
  TRY_ASSIGN(auto lock, folder.try_lock());
  if (!lock) return fail("the folder of the new job {} is in use", folder.id());
  TRY(folder.write_record({spec.job.name}));
  TRY(JournalWriter::create(folder.journal()));
  spec.job_folder = folder.path();
  return std::make_shared<LocalJob>(std::move(folder), std::move(*lock), std::move(spec), pool);
}

LocalJob::LocalJob(JobFolder folder, Fd lock, AgentSpec spec, const Pool& pool)
    : folder_(std::move(folder)),
      lock_(std::move(lock)),
      id_(folder_.id()),
      name_(spec.job.name),
      pool_(pool),
      spec_(std::move(spec)) {}

void LocalJob::stop(StopReason reason) {
  if (state_ == State::ended) return;
  if (!stop_reason_) stop_reason_ = reason;
  if (agent_ && agent_->process) signal_process(agent_->process, signal_for(reason));
  changed_.notify();
}

void LocalJob::start(const Machine& machine, std::unique_ptr<HeldLease> lease) {
  lease_ = std::move(lease);
  gpus_ = lease_->gpus;
  add_lease(spec_, machine, *lease_);
  add_pool_limits(spec_, machine, lease_->settings.limits);
  if (const auto launched = launch(); !launched) agent_ = Failure(launched.error());
  spec_ = {};
  state_ = State::running;
  log_info("job {} ({}) started in pool {}{}", id_, name_, pool_.name, describe(gpus_));
  changed_.notify();
}

Task<> LocalJob::run_to_end() {
  if (wants_lease() && pool_.gpus > 0) note(fmt::format("Waiting for room in pool {}", pool_.name));
  while (wants_lease()) {
    co_await changed_.wait();
  }
  int status = 0;
  if (agent_ && agent_->process) {
    co_await wait_readable(agent_->process.get());
    status = wait_for_child(agent_->id);
    agent_->process.reset();
  }
  const bool cancelled = stop_reason_ && *stop_reason_ != StopReason::shutdown;
  const std::function<void()> work = [this, cancelled, cause = cause_of_end(status)] {
    clear_up(cancelled ? Outcome::cancelled : Outcome::failure, cause);
  };
  co_await run_blocking(work);
  log_info("job {} ({}) ended: {}", id_, name_, to_string(ending_.result));
  state_ = State::ended;
  lease_.reset();
  changed_.notify();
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

std::string LocalJob::cause_of_end(int status) const {
  if (!agent_) return "The job could not be started: " + agent_.error().message;
  if (stop_reason_ == StopReason::shutdown) return "The runner has received a shutdown signal.";
  if (stop_reason_) return "The job was cancelled.";
  return fmt::format("The job's agent ended unexpectedly with exit status {}.", status);
}

void LocalJob::clear_up(Outcome result, const std::string& cause) {
  // The GPUs stay leased for as long as a process of the job cannot be killed.
  while (!cgroup_.kill_all(std::chrono::seconds(30))) {
    log_error("job {} has a process that cannot be killed, so its GPUs stay leased", id_);
  }
  // If this fails, so does remove_job_files(), which says why.
  std::ignore = gate::remove_containers(folder_.path());
  if (const auto removed = cgroup_.remove(); !removed) log_warning("{}", removed.error().message);
  const std::string output = read_file(agent_output_file(folder_.path()), mib).value_or("");
  if (!output.empty()) log_error("the agent of job {} said: {}", id_, trim(output));
  ending_ = seal_journal(folder_, result,
                         trim(fmt::format("{} {}", cause, utf8_prefix(output, 4 * kib))));
}

}  // namespace gpu_runner
