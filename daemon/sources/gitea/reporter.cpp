#include "daemon/sources/gitea/reporter.hpp"

#include <algorithm>

#include "config/settings.hpp"
#include "daemon/loop/log.hpp"
#include "daemon/sources/gitea/task_log.hpp"
#include "protocol/http/backoff.hpp"
#include "support/text.hpp"

namespace gpu_runner {
namespace {

using Clock = std::chrono::steady_clock;
using Kind = GiteaError::Kind;
using std::chrono::seconds;

// Also the longest that a cancel goes unnoticed while the forge is well.
constexpr Milliseconds longest_tick = seconds(1);
// After its last job, a stopping node gives a failing forge this long, and one that is taking a
// long log that long. The next daemon sends the rest.
constexpr seconds patience_with_failure{5};
constexpr seconds patience_with_backlog{60};
// A forge that takes states but never rows must still get the result.
constexpr int most_log_refusals = 10;

// Gitea drops other outputs without a word.
bool is_storable(const Object::Entry& output) {
  return output.first.size() <= 255 && output.second.string().size() <= mib;
}

std::vector<std::string> closing_lines(const TaskEnding& ending) {
  std::vector<std::string> lines = split(ending.reason, '\n');
  if (!lines.empty() && ending.result == Outcome::failure) lines.front().insert(0, "##[error]");
  for (const auto& output : ending.outputs) {
    if (is_storable(output)) continue;
    lines.push_back(fmt::format("##[warning]the output '{}' is too large for the forge",
                                utf8_prefix(output.first, 255)));
  }
  lines.push_back(fmt::format("Result: {}", to_string(ending.result)));
  return lines;
}

using StateReply = GiteaResult<std::optional<Outcome>>;

bool is_gone(const StateReply& reply) {
  return !reply &&
         (reply.error().kind == Kind::task_gone || reply.error().kind == Kind::unregistered);
}

// A time-out on the server shows as a failure. A success can only be an earlier daemon's word.
void stop_if_over(TaskRun& run, const StateReply& reply) {
  if (is_gone(reply) || (reply && *reply && **reply != Outcome::success)) {
    run.cancel();
  }
}

class Reporter {
 public:
  Reporter(GiteaConnection& forge, TaskRun& run)
      : forge_(forge),
        run_(run),
        tick_(std::min(forge.node.settings().gitea.poll_interval, longest_tick)),
        knows_place_(!run.is_resumed()) {}

  // The result comes last: it is final, and it starts the jobs that read the outputs.
  Task<bool> report() {
    co_await stream_log();
    if (gone_) co_return true;
    const TaskEnding& ending = *run_.ending();
    TaskState state{.id = run_.id(), .started = run_.taken()};
    state.steps =
        log_.steps().final_states(log_.acknowledged(), ending.steps, ending.result, now());
    for (const auto& output : ending.outputs) {
      // Outputs are write-once, and the legs of a matrix share them.
      if (is_storable(output) && !output.second.string().empty()) {
        state.outputs.set(output.first, output.second);
      }
    }
    bool outputs_stored = true;
    if (!state.outputs.empty()) outputs_stored = co_await insist(state);
    if (outputs_stored || !out_of_patience()) {
      state.outputs = {};
      state.result = outputs_stored ? ending.result : Outcome::failure;
      state.stopped = now();
      if (co_await insist(state)) has_result_ = true;
    }
    if (gone_ || (has_result_ && (log_.sealed() || log_given_up_))) co_return true;
    log_error("{}: the {} could not be reported; the next daemon will try again", subject(),
              has_result_ ? "end of the log" : "result");
    co_return false;
  }

 private:
  Task<> stream_log() {
    while (!gone_) {
      follow_run();
      const bool log_taken = co_await send_log();
      if (log_.closed() && (log_.sealed() || log_given_up_ || out_of_patience())) co_return;
      const TaskState state{.id = run_.id(),
                            .started = run_.taken(),
                            .steps = log_.steps().states(log_.acknowledged())};
      const auto heard = co_await send_state(state);
      if (heard && !log_taken && log_.closed()) count_log_refusal();
      if (!heard || !log_taken) {
        co_await pause_after_failure();
        continue;
      }
      note_success();
      const bool ending_unsent = run_.ending() && !log_.closed();
      if (ending_unsent || (log_.behind() && !log_given_up_)) continue;
      co_await run_.ended().wait_for(tick_);
    }
  }

  void follow_run() {
    if (auto journal = run_.take_journal()) log_.follow(std::move(journal));
    if (run_.ending() && !log_.closed()) log_.close(closing_lines(*run_.ending()));
  }

  // Sends until the log has caught up or a heartbeat is due. False if a batch was not taken.
  Task<bool> send_log() {
    if (log_given_up_) co_return true;
    if (!knows_place_) co_await find_place();
    if (!knows_place_) co_return false;
    const auto heartbeat_due = Clock::now() + longest_tick;
    while (Clock::now() < heartbeat_due) {
      const LogBatch& batch = log_.next_batch();
      if (batch.rows.empty()) {
        co_await sleep_for(Milliseconds(0));
      } else {
        const auto stored = co_await forge_.client.update_log(run_.id(), batch);
        if (!take_acknowledgement(stored)) co_return false;
      }
      if (!log_.behind()) break;
    }
    co_return true;
  }

  // A batch without rows stores nothing, and is answered with the number of rows that are stored.
  Task<> find_place() {
    const LogBatch empty;
    const auto stored = co_await forge_.client.update_log(run_.id(), empty);
    if (stored) log_.resume_at(*stored);
    if (!stored) take_acknowledgement(stored);
    knows_place_ = stored.has_value();
  }

  bool take_acknowledgement(const GiteaResult<std::int64_t>& stored) {
    if (!stored) {
      if (stored.error().kind == Kind::log_sealed) log_given_up_ = true;
      if (stored.error().kind == Kind::rejected) log_.shrink_batches();
      note_failure(stored.error());
      return false;
    }
    const std::int64_t before = log_.acknowledged();
    log_.acknowledge(*stored);
    if (log_.acknowledged() > most_acknowledged_) {
      most_acknowledged_ = log_.acknowledged();
      log_refusals_ = 0;
    }
    return log_.acknowledged() > before;
  }

  void count_log_refusal() {
    if (++log_refusals_ < most_log_refusals) return;
    log_given_up_ = true;
    log_error("{}: the forge does not take the rest of the log; `gpu-runner logs` has all of it",
              subject());
  }

  Task<StateReply> send_state(const TaskState& state) {
    const auto reply = co_await forge_.client.update_task(state);
    if (!reply) note_failure(reply.error());
    if (reply && *reply) has_result_ = true;
    gone_ = is_gone(reply);
    stop_if_over(run_, reply);
    co_return reply;
  }

  // Whether the forge took the state in the end.
  Task<bool> insist(const TaskState& state) {
    while (!gone_) {
      const auto heard = co_await send_state(state);
      if (heard) co_return true;
      if (gone_ || heard.error().kind == Kind::rejected || out_of_patience()) break;
      co_await pause_after_failure();
    }
    co_return false;
  }

  Task<> pause_after_failure() {
    failing_ = true;
    if (!gone_) co_await run_.ended().wait_for(backoff_.next());
  }

  // Only for a task that has ended.
  bool out_of_patience() {
    if (!forge_.node.stopping() || !forge_.node.jobs().empty()) return false;
    if (!stopping_since_) stopping_since_ = Clock::now();
    const auto waited = Clock::now() - *stopping_since_;
    return waited > (failing_ ? patience_with_failure : patience_with_backlog);
  }

  // One line for each cause, not for each try.
  void note_failure(const GiteaError& error) {
    if (std::exchange(last_error_, error.message) == error.message) return;
    log_warning("{}: cannot report: {}", subject(), error.message);
  }

  void note_success() {
    backoff_.reset();
    failing_ = false;
    last_error_.clear();
  }

  [[nodiscard]] std::string subject() const {
    return fmt::format("task {} of {}", run_.id(), forge_.registration.url);
  }

  GiteaConnection& forge_;
  TaskRun& run_;
  Milliseconds tick_;
  // The forge no longer knows the task.
  bool gone_ = false;
  bool has_result_ = false;

  TaskLog log_;
  // How many rows the forge has.
  bool knows_place_;
  std::int64_t most_acknowledged_ = 0;
  int log_refusals_ = 0;
  bool log_given_up_ = false;

  Backoff backoff_{Milliseconds(200), seconds(5)};
  bool failing_ = false;
  std::optional<Clock::time_point> stopping_since_;
  std::string last_error_;
};

}  // namespace

Task<bool> hear_of_cancel(GiteaConnection& forge, TaskRun& run) {
  const TaskState state{.id = run.id(), .started = run.taken()};
  const StateReply reply = co_await forge.client.update_task(state);
  stop_if_over(run, reply);
  co_return reply || is_gone(reply);
}

Task<bool> report_task(GiteaConnection& forge, TaskRun& run) {
  Reporter reporter(forge, run);
  co_return co_await reporter.report();
}

}  // namespace gpu_runner
