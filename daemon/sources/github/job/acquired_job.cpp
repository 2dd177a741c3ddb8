#include "daemon/sources/github/job/acquired_job.hpp"

#include <boost/asio/this_coro.hpp>

#include "daemon/loop/log.hpp"
#include "daemon/loop/task_group.hpp"
#include "daemon/sources/github/job/claim.hpp"
#include "daemon/sources/github/job/completion.hpp"
#include "daemon/sources/github/job/lease.hpp"
#include "daemon/sources/github/job/reporter.hpp"
#include "protocol/github/job/message.hpp"
#include "support/text.hpp"

namespace gpu_runner {
namespace {

using Clock = std::chrono::steady_clock;
using std::chrono::seconds;

constexpr Milliseconds watch_interval{250};
constexpr Milliseconds patience_before_the_start = seconds(60);
constexpr Milliseconds patience_for_id_tokens = seconds(1);

JobAddress address_of(const Assignment& assignment) {
  JobAddress address = read_job_address(assignment.message, assignment.envelope_type);
  if (address.protocol != JobProtocol::run_service) return address;
  if (address.endpoint.empty()) address.endpoint = assignment.run_service_url;
  if (address.job_id.empty()) address.job_id = assignment.runner_request_id;
  if (address.billing_owner_id.empty()) address.billing_owner_id = assignment.billing_owner_id;
  return address;
}

// So that a job that never reached the node is reported like any other.
Result<> follow_refusal(GitHubReporter& reporter, const fs::path& state_folder,
                        const Annotation& reason) {
  TRY_ASSIGN(const TempFolder folder, TempFolder::make(state_folder));
  TRY_ASSIGN(JournalWriter journal, JournalWriter::create(folder.path() / "journal"));
  const std::string line = "##[error]" + reason.message;
  journal.write(setup_step, LogLine{line});
  journal.write(setup_step, reason);
  TRY(journal.flush());
  return reporter.follow(folder.path() / "journal");
}

}  // namespace

class AcquiredJob::Life {
 public:
  Life(Node& node, const Pool& pool, GitHubCaller caller, Assignment assignment)
      : node_(node),
        pool_(pool),
        caller_(std::move(caller)),
        assignment_(std::move(assignment)),
        address_(address_of(assignment_)),
        subject_(fmt::format("job {} of {}", address_.job_id, assignment_.forge_url)) {}

  Task<Outcome> run() {
    const auto services =
        open_job_services(caller_, address_, assignment_.pool_access, assignment_.runner_name);
    if (!services) {
      log_error("{} can neither be run nor completed: {}", subject_, services.error().message);
      leave_node();
      co_return Outcome::failure;
    }
    services_ = *services;
    co_await store_claim(std::nullopt);
    JobLease lease(services_.control, subject_);
    TaskGroup background(co_await boost::asio::this_coro::executor);
    const Completion completion = co_await run_guarded(lease, background);
    lease.release();
    bool settled = lease.is_disowned();
    if (!settled) {
      settled = co_await complete_at_github(node_, *services_.control, completion, subject_);
    }
    if (settled && claim_) claim_->remove();
    if (!settled) co_await store_claim(completion);
    claim_.reset();
    co_await background.join();
    co_return completion.result;
  }

  // As the official runner does, it kills 15 s before GitHub stops waiting.
  void cancel(Milliseconds timeout) {
    if (kill_time_) return;
    kill_time_ = Clock::now() + std::max<Milliseconds>(timeout, seconds(60)) - seconds(15);
    if (job_) job_->stop(StopReason::cancelled);
  }

  [[nodiscard]] const std::string& id() const { return address_.job_id; }
  [[nodiscard]] bool needs_node() const {
    return job_ ? job_->state() != NodeJob::State::ended : !left_node_;
  }

 private:
  Task<> store_claim(std::optional<Completion> completion) {
    const std::int64_t node_job = job_ && !completion ? parse_integer(job_->id()).value_or(0) : 0;
    const ClaimRecord record{assignment_.forge_url, address_, std::move(completion), node_job};
    const auto store = [&]() -> Result<> {
      if (claim_) return claim_->write(record);
      TRY_ASSIGN(claim_, JobClaim::create(node_.state_folder(), record));
      return {};
    };
    Result<> stored;
    const std::function<void()> work = [&] { stored = store(); };
    co_await run_blocking(work);
    if (stored) co_return;
    log_warning("{} will not be completed after a crash: {}", subject_, stored.error().message);
  }

  Task<Completion> run_guarded(JobLease& lease, TaskGroup& background) {
    Annotation reason;
    try {
      co_return co_await run_and_report(lease, background);
    } catch (const std::exception& error) {
      reason.message = fmt::format("gpu-runner failed unexpectedly: {}", error.what());
    }
    log_error("{}: {}", subject_, reason.message);
    if (reporter_) reporter_->abandon();
    if (job_) job_->stop(StopReason::killed);
    if (job_) co_await watch(lease);
    leave_node();
    Completion completion{.annotations = {reason}};
    co_return completion;
  }

  Task<Completion> run_and_report(JobLease& lease, TaskGroup& background) {
    auto message = read_job_message(std::exchange(assignment_.message, {}));
    const StopCheck should_stop = [this] { return is_called_off(); };
    Result<> started = co_await lease.confirm(address_.protocol, should_stop);
    background.start(subject_, lease.keep());
    reporter_ = std::make_shared<GitHubReporter>(
        caller_, address_, services_,
        message ? message->traits : std::map<std::string, StepTraits>(), subject_);
    if (lease.is_disowned()) reporter_->abandon();
    if (!lease.is_disowned()) reporter_->start(co_await boost::asio::this_coro::executor);

    if (started && !message) started = Failure(message.error());
    if (started) started = co_await submit(std::move(*message));
    if (!started) co_return co_await refuse(started.error().message);
    co_await store_claim(std::nullopt);
    co_await watch(lease);
    co_return co_await report_ending(lease);
  }

  [[nodiscard]] bool is_called_off() const { return kill_time_ || node_.stopping(); }

  Task<Result<>> submit(JobMessage message) {
    if (address_.token.empty() || address_.endpoint.empty() || address_.plan_id.empty()) {
      co_return fail("The job message from GitHub names no plan, no endpoint or no token.");
    }
    Job& job = message.job;
    job.host_variables = assignment_.variables;
    job.origin.ca_pem = assignment_.ca_pem;
    job.origin.action_resolver.user_agent = caller_.user_agent();
    Insister calls(subject_, [this](Milliseconds failing_for) {
      return is_called_off() || failing_for > patience_before_the_start;
    });
    const auto attempt = [&] { return services_.control->locate(job.origin.action_resolver); };
    const auto located = co_await calls.insist("find its services", attempt);
    if (message.may_ask_for_id_token) {
      co_await reporter_->wait_until_announced(patience_for_id_tokens);
    }
    if (kill_time_) co_return fail("The job was cancelled before it started.");
    if (node_.stopping()) co_return fail("The runner was shutting down. Run the job again.");
    if (!located) co_return fail("Cannot reach the job's services: {}", located.error().message);

    CO_TRY_ASSIGN(job_, node_.submit(std::move(job), pool_, std::move(assignment_.reservation),
                                     assignment_.runner_name));
    if (const auto followed = reporter_->follow(job_->journal()); !followed) {
      log_error("{}: GitHub does not get its log: {}", subject_, followed.error().message);
    }
    co_return Result<>();
  }

  Task<> watch(const JobLease& lease) {
    bool killed = false;
    while (job_->state() != NodeJob::State::ended) {
      const bool overdue = kill_time_ && Clock::now() >= *kill_time_;
      if ((overdue || lease.is_lost()) && !std::exchange(killed, true)) {
        job_->stop(StopReason::killed);
      }
      if (lease.is_disowned() && reporter_) reporter_->abandon();
      co_await job_->changed().wait_for(watch_interval);
    }
  }

  Task<Completion> report_ending(const JobLease& lease) {
    const JobEnded& ending = job_->ending();
    // On GitHub nobody has cancelled such a job, so it must not look as if somebody had.
    const bool broken_off =
        ending.result == Outcome::cancelled && !kill_time_ && (node_.stopping() || lease.is_lost());
    const bool failed = broken_off || ending.result == Outcome::skipped;
    const StopCheck is_hurried = [&] { return node_.stopping() || lease.is_lost(); };
    Completion completion =
        co_await reporter_->finish(failed ? Outcome::failure : ending.result, is_hurried);
    completion.outputs = ending.outputs;
    completion.environment_url = ending.environment_url;
    co_return completion;
  }

  Task<Completion> refuse(std::string cause) {
    log_warning("{} does not run: {}", subject_, cause);
    leave_node();
    const Annotation reason{.message = std::move(cause), .line = 1};
    const auto followed = follow_refusal(*reporter_, node_.state_folder(), reason);
    const StopCheck is_hurried = [this] { return node_.stopping(); };
    Completion completion =
        co_await reporter_->finish(kill_time_ ? Outcome::cancelled : Outcome::failure, is_hurried);
    if (!followed) completion.annotations.push_back(reason);
    co_return completion;
  }

  // The node tells nobody of a reservation that is given back.
  void leave_node() {
    assignment_.reservation.reset();
    left_node_ = true;
    node_.changed().notify();
  }

  Node& node_;
  const Pool& pool_;
  GitHubCaller caller_;
  Assignment assignment_;
  JobAddress address_;
  std::string subject_;
  JobServices services_;
  std::optional<JobClaim> claim_;
  std::shared_ptr<GitHubReporter> reporter_;
  // Holding it keeps its journal.
  std::shared_ptr<NodeJob> job_;
  bool left_node_ = false;
  // Set once GitHub has cancelled the job.
  std::optional<Clock::time_point> kill_time_;
};

AcquiredJob::AcquiredJob(Node& node, const Pool& pool, GitHubCaller caller, Assignment assignment)
    : life_(std::make_unique<Life>(node, pool, std::move(caller), std::move(assignment))) {}

AcquiredJob::~AcquiredJob() = default;

Task<Outcome> AcquiredJob::run() {
  return life_->run();
}

void AcquiredJob::cancel(Milliseconds timeout) {
  life_->cancel(timeout);
}

const std::string& AcquiredJob::id() const {
  return life_->id();
}

bool AcquiredJob::needs_node() const {
  return life_->needs_node();
}

}  // namespace gpu_runner
