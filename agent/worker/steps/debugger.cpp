#include "agent/worker/steps/debugger.hpp"

namespace gpu_runner::debug {

using namespace std::chrono_literals;

Debugger::Debugger(const JobFacts& facts, JobLog& log, Place& sandbox, DebugLines lines)
    : facts_(facts),
      log_(log),
      lines_(std::move(lines)),
      state_(facts),
      shells_(facts, sandbox,
              {[this] { return state_.banner(); },
               std::bind_front(&SessionState::take_order, &state_)}) {
  // A failure must not become a time-out because nobody came to look at it.
  const Milliseconds allowed = facts.spec().job.time_limit;
  if (allowed.count() > 0) {
    latest_ =
        std::chrono::steady_clock::now() + allowed - std::min<Milliseconds>(allowed / 10, 1min);
  }
  if (!lines_.parked) let_operator_in();
}

void Debugger::let_operator_in() {
  if (!lines_.attach) return;
  attach_.emplace(std::move(lines_.attach), [this](Fd visitor) {
    say("Debug session: the node's operator has attached.");
    shells_.receive(visitor);
  });
}

void Debugger::say(const std::string& line) {
  log_.line(step_number_, line);
  log_.flush();
}

void Debugger::note_program(const StepRun& run, const Command& command) {
  shells_.set_context({&run.place(), command.environment, command.folder});
}

Session* Debugger::open(StepRun& run, Admission admission) {
  if (session_) return session_.get();
  auto session = std::make_unique<Session>(facts_, shells_, std::bind_front(&Debugger::say, this));
  if (const auto opened = session->open(lines_.broker, admission)) {
    session_ = std::move(session);
  } else {
    run.log.warning(fmt::format("No debug session: {}.", opened.error().message));
  }
  return session_.get();
}

Situation Debugger::move_to(StepRun& run) {
  note_program(run, run.command_for({}, facts_.paths().workspace(), {}));
  const std::lock_guard held(mutex_);
  return failure_;
}

Ending Debugger::wait(StepRun& run, WaitPlan plan) {
  const std::string patience = describe_duration(plan.connect_timeout);
  // Before the announcement, so that the quickest visitor finds the job waiting.
  DebugWait waiting(facts_.host().debug, std::move(plan), latest_, state_, shells_, session_.get());
  if (session_) {
    run.log.say(
        fmt::format("Debug session: connect within {} with {}", patience, session_->command()));
  }
  let_operator_in();
  Ending ending = waiting.keep();
  if (ending.kind == Ending::Kind::parked) {
    const Value container = evaluate(facts_.spec().job.container, run.scope()).value_or(Value());
    const std::lock_guard held(mutex_);
    to_park_ = {failure_context_, failure_, container};
    if (!session_->verdict().empty()) to_park_->situation.verdict = session_->verdict();
  }
  if (ending.kind == Ending::Kind::aborted) aborted_ = true;
  close_session("The session is over. " + ending.reason);
  run.log.say("Debug session: closed. " + ending.reason);
  return ending;
}

void Debugger::close_session(std::string_view farewell) {
  shells_.dismiss_all(farewell);
  if (session_) logins_ += session_->logins();
  session_.reset();
  // Someone may have come in between.
  shells_.dismiss_all(farewell);
}

Result<> Debugger::reopen(StepRun& run) {
  TRY_ASSIGN(ParkedFailure kept, unpark(lines_.parked, facts_, run.place()));
  shells_.set_context(std::move(kept.context));
  const auto has_left = [this](bool) {
    return shells_.visits() > 0 && shells_.visitors() == 0 ? "The operator has left." : "";
  };
  wait(run, {.situation = std::move(kept.situation),
             .connect_timeout = facts_.host().debug.connect_timeout,
             .reason_to_end = has_left});
  return {};
}

void Debugger::finish(StepLog& log) {
  close();
  if (logins_ + shells_.visits() > 0 && !lines_.parked) {
    log.warning("Someone entered this job through a debug shell, and may have changed its files.");
  }
  if (!to_park_ || job_interruption() != StopOrder::none) return;
  const HostSpec& spec = facts_.host();
  if (const auto parked = park(*to_park_, facts_, log_, lines_.broker); !parked) {
    log.warning(fmt::format("The workspace cannot be kept: {}.", parked.error().message));
    return;
  }
  log.line(fmt::format("The workspace is parked for {}. Reopen it on {} with: gpu-runner attach {}",
                       describe_duration(spec.debug.park_for), facts_.spec().runner_name,
                       spec.job_folder.filename().string()));
}

void Debugger::close() {
  shells_.close("The job has ended.");
  close_session({});
  attach_.reset();
}

}  // namespace gpu_runner::debug
