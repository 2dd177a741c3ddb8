#include "daemon/slurm/remote_job.hpp"

#include <algorithm>

#include "daemon/loop/log.hpp"
#include "daemon/node/history/measurement.hpp"
#include "protocol/job/job_json.hpp"
#include "support/text.hpp"
#include "support/version.hpp"

namespace gpu_runner::slurm {
namespace {

// After that the allocation is cancelled, as its node may hang.
constexpr std::chrono::seconds time_to_be_killed(30);

}  // namespace

RemoteJob::RemoteJob(JobFolder folder, Pool pool)
    : folder_(std::move(folder)),
      id_(folder_.id()),
      pool_(std::move(pool)),
      lock_(folder_.try_lock().value_or(std::nullopt).value_or(Fd())),
      facts_(history::read_facts(folder_).value_or(history::Facts{.accepted = now()})) {}

Result<std::shared_ptr<RemoteJob>> RemoteJob::create(const fs::path& state_folder,
                                                     const JobFolder& folder, Job job,
                                                     const Pool& pool,
                                                     const std::string& runner_name) {
  auto made = std::make_shared<RemoteJob>(folder, pool);
  TRY(folder.write_record({.name = job.name, .pool = pool.name, .receipt = job.receipt}));
  if (!path_exists(folder.journal())) {
    TRY(JournalWriter::create(folder.journal()));
    made->facts_ = history::note_accepted(folder, job, pool.name);
  }
  if (!job.receipt.empty()) TRY(write_receipt(std::exchange(job.receipt, ""), folder));
  const auto earlier = made->run_times_.emplace(state_folder, job, pool.name).estimate();
  made->longest_run_ = earlier.value_or(RunTime()).longest;
  job.flags.set(std::string(login_number_flag), made->id_);
  made->submission_ =
      Object{{"build", version_commit()}, {"job", to_value(job)}, {"runner_name", runner_name}};
  return made;
}

std::shared_ptr<RemoteJob> RemoteJob::adopt(const JobFolder& folder, Pool pool,
                                            std::shared_ptr<Allocation> allocation) {
  auto job = std::make_shared<RemoteJob>(folder, std::move(pool));
  job->submission_ = allocation->mailbox.read_job(job->id_).value_or(Value());
  job->stop_ = allocation->orders.stop;
  job->allocation_ = std::move(allocation);
  job->state_ = State::running;
  log_info("job {} ({}) is adopted in pool {}", job->id_, job->name(), job->pool_.name);
  return job;
}

void RemoteJob::stop(StopReason reason) {
  stop_ = std::max(stop_.value_or(reason), reason);
  if (reason == StopReason::killed) {
    kill_deadline_ = std::min(kill_deadline_, Clock::now() + time_to_be_killed);
  }
}

bool RemoteJob::fits(const Allocation& allocation) const {
  return longest_run_ <= allocation.time_left() || allocation.is_new();
}

void RemoteJob::start_in(const std::shared_ptr<Allocation>& allocation) {
  const Orders orders{.job = id_};
  const Mailbox& mailbox = allocation->mailbox;
  const auto sent =
      mailbox.write_job(id_, submission_).and_then([&] { return mailbox.write(orders); });
  if (!sent) failure_ = "The job cannot be passed to its allocation: " + sent.error().message;
  allocation->orders = orders;
  allocation_ = allocation;
  state_ = State::running;
  log_info("job {} ({}) starts in allocation {} on {}", id_, name(), allocation->listed.id,
           allocation->listed.nodes);
  changed_.notify();
}

Task<> RemoteJob::advance() {
  using closing::Circumstances;
  if (!allocation_) {
    if (!stop_) co_return;
    const bool cancelled = stop_ == StopReason::cancelled;
    const Circumstances known{
        .result = cancelled ? Outcome::cancelled : Outcome::failure,
        .cause = cancelled ? "The job was cancelled while it waited for an allocation."
                           : "The runner stopped while the job waited for an allocation.",
        .runner_at_fault = !cancelled};
    co_return co_await close(known);
  }
  Allocation& allocation = *allocation_;
  const Report report = allocation.report.value_or(Report());
  const bool is_taken = report.job == id_;
  const bool is_lost = allocation.is_settled;
  if (is_taken) co_await follow(report);
  if (is_taken && report.has_job_ended && copied_ >= report.journal_bytes) {
    co_return co_await close(std::nullopt);
  }
  if (allocation.orders.stop != stop_ && allocation.mailbox.write(Orders{id_, stop_})) {
    allocation.orders.stop = stop_;
  }
  if (!is_taken && (is_lost || report.is_leaving) && submission_.is_object() && failure_.empty()) {
    log_info("job {} waits again, as allocation {} has ended before it", id_, allocation.listed.id);
    leave_allocation();
    state_ = State::waiting;
    co_return;
  }
  if (is_lost) failure_ = allocation.describe_end();
  if (Clock::now() > kill_deadline_) failure_ = "The job's allocation did not answer a kill";
  if (failure_.empty()) co_return;
  allocation.is_given_up = true;
  const Circumstances known{
      .cause = failure_ + ". Run the job again.", .runner_at_fault = true, .lost_allocation = true};
  co_await close(known);
}

Task<> RemoteJob::follow(const Report& report) {
  submission_ = Value();
  if (gpus_.empty()) gpus_ = report.gpus;
  if (!facts_.started && (report.has_job_ended || std::ssize(gpus_) >= pool_.gpus)) {
    history::note_started(folder_, gpus_, pool_);
    facts_ = history::read_facts(folder_).value_or(facts_);
  }
  if (copied_ >= report.journal_bytes) co_return;
  Result<std::uint64_t> size;
  const fs::path source = allocation_->mailbox.journal(id_);
  const std::function<void()> work = [&] {
    size = extend_copy(source, folder_.journal(), report.journal_bytes);
  };
  co_await run_blocking(work);
  // What fails now, such as a write over the quota, is tried again while the allocation lasts.
  copied_ = size.value_or(copied_);
}

Task<> RemoteJob::close(std::optional<closing::Circumstances> known) {
  const std::function<void()> work = [&] {
    ending_ = known ? closing::close_job(folder_, JobCgroup(), *known)
                    : closing::note_closed_elsewhere(folder_);
    if (!run_times_ || !facts_.started) return;
    const auto run = std::chrono::ceil<Milliseconds>(now() - *facts_.started);
    // A run that met the time limit needs at least that long, even if it was the first.
    const bool was_cut = known && allocation_ && allocation_->listed.state == "TIMEOUT";
    std::ignore = run_times_->record(run, was_cut ? Outcome::success : ending_.result);
  };
  co_await run_blocking(work);
  log_info("job {} has ended: {}{}", id_, to_string(ending_.result),
           known ? ". " + known->cause : "");
  if (allocation_) leave_allocation();
  submission_ = Value();
  lock_.reset();
  state_ = State::ended;
  changed_.notify();
}

void RemoteJob::leave_allocation() {
  const auto allocation = std::exchange(allocation_, nullptr);
  allocation->orders = {};
  if (!allocation->mailbox.write(allocation->orders)) allocation->is_given_up = true;
  allocation->mailbox.remove_job(id_);
  std::ignore = remove_tree(allocation->mailbox.journal(id_));
}

Object RemoteJob::describe() const {
  const bool waits = state_ == State::waiting;
  const auto age = std::max(now() - facts_.queued(), std::chrono::microseconds(0));
  const Object wait{{"lacks", "allocation"},
                    {"holders", Array()},
                    {"starts_in_seconds", Value()},
                    {"text", fmt::format("Waits for an allocation of the pool {}.", pool_.name)}};
  Object described{{"id", id_},
                   {"name", name()},
                   {"state", waits ? "waiting" : "running"},
                   {"phase", waits || pool_.gpus == 0 ? Value() : Value("on_gpus")},
                   {"pool", pool_.name},
                   {"gpus", texts_of(gpus_, &Gpu::pci)}};
  described.merge(history::describe_origin(facts_));
  described.merge({{"age_seconds", history::to_seconds(age)},
                   {"debug_session", false},
                   {"wait", waits ? Value(wait) : Value()}});
  return described;
}

}  // namespace gpu_runner::slurm
