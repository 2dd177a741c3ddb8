#include "daemon/forge/github/runners/crew.hpp"

#include <algorithm>

#include "config/settings.hpp"
#include "daemon/forge/github/account.hpp"
#include "daemon/loop/log.hpp"
#include "daemon/loop/tick.hpp"
#include "support/crypto.hpp"

namespace gpu_runner {
namespace {

using namespace std::chrono_literals;

// The counts and the runners' own news arrive by different ways, so a brief surplus means nothing.
constexpr auto surplus_grace = 2s;
constexpr auto time_between_recalls = 5s;
// Longer than GitHub takes to offer a job again whose first offer was lost.
constexpr auto longest_idle_time = 3min;
// GitHub takes a job back from a set after about five minutes, and soon assigns it again. A turn
// that has waited long keeps its place over that gap.
constexpr auto long_wait = 2min;
constexpr auto time_to_be_assigned_again = 2min;
// A job that waits here for another pool takes no room in this one, and another node might run it.
constexpr int longest_backlog = 4;

}  // namespace

Crew::Crew(Station& station, ScaleSetAdmin& admin, const Pool& pool)
    : station_(station),
      admin_(admin),
      pool_(pool),
      part_(fmt::format("the runners of pool '{}'", pool.name)),
      demand_(SteadyClock::now(), station.settings.glance_interval),
      setbacks_(station.settings.retry_refused),
      tasks_(station.executor) {}

void Crew::adopt(LeftJob left) {
  const auto member = members_.emplace(members_.end());
  const Identity& identity = left.assignment.runner.identity;
  member->name = identity.name;
  member->runner.emplace(station_, station_.caller, identity, pool_,
                         RunnerPlan{.duty = Duty::in_set});
  member->runner->adopt(std::move(left));
  demand_.runner_started(member->name);
  count_jobs_taken();
  tasks_.start("a runner", work(member));
}

Task<> Crew::run() {
  while (!station_.queue.stopping()) {
    balance();
    co_await station_.changed.wait_for(until_tick(500ms));
  }
  turn_.reset();
  co_await tasks_.join();
}

void Crew::serve_set(std::optional<std::int64_t> id) {
  set_ = id;
  balance();
}

void Crew::observe(const SetNews& news) {
  count_jobs_taken();
  if (news.statistics) demand_.observe(*news.statistics);
  for (const std::string& name : news.finished_runners) {
    demand_.job_finished(name);
  }
  balance();
}

bool Crew::has_runner(const std::string& name) const {
  return std::ranges::find(members_, name, &Member::name) != members_.end();
}

void Crew::balance() {
  const auto now = SteadyClock::now();
  count_jobs_taken();
  hire(now);
  recall_idle(now);
  // With nothing to try, no success would ever show that an outage is over.
  if (trouble_ == Condition::offline && members_.empty() && demand_.shortfall(now) == 0) {
    clear_trouble();
  }
  const bool wanted = turn_ || station_.queue.capacity(pool_) > 0;
  const bool open = is_hiring(now) && station_.queue.can_serve(pool_) && !is_backed_up();
  const int capacity = open ? demand_.capacity(wanted, now) : demand_.served(now);
  if (std::exchange(capacity_, capacity) != capacity) station_.changed.notify();
}

// GitHub also gives the set jobs that name no pool, and it cannot decline those alone.
bool Crew::is_backed_up() {
  const auto backlog = std::ranges::count_if(members_, [](const Member& member) {
    return member.runner && member.runner->waits_for_other_pool();
  });
  gets_others_jobs_ = gets_others_jobs_ || backlog > 0;
  if (!gets_others_jobs_) return false;
  const auto usual = route(station_.queue.pools(), {});
  return backlog >= longest_backlog || (usual && !station_.queue.can_serve(**usual));
}

void Crew::count_jobs_taken() {
  for (Member& member : members_) {
    if (!member.runner || !member.runner->took_job() || member.working) continue;
    member.working = true;
    demand_.runner_took_job(member.name);
    clear_trouble();
  }
}

void Crew::clear_trouble() {
  setbacks_.clear();
  trouble_ = Condition::online;
  station_.health.forget(part_);
}

bool Crew::is_hiring(SteadyClock::time_point now) const {
  return set_ && now >= resume_at_ && !station_.queue.stopping();
}

void Crew::hire(SteadyClock::time_point now) {
  while (is_hiring(now) && demand_.shortfall(now) > 0) {
    if (!turn_) {
      turn_ = station_.queue.queue_up(pool_);
      queued_at_ = now;
    }
    auto reservation = turn_->reserve();
    if (!reservation) {
      keep_turn_until_ = now - queued_at_ > long_wait ? now + time_to_be_assigned_again : now;
      return;
    }
    turn_.reset();
    const std::string name =
        name_on_github(station_.registration.name, pool_.name, "-" + random_hex(4));
    demand_.runner_started(name);
    const auto member = members_.emplace(members_.end());
    member->name = name;
    member->started = now;
    tasks_.start("a runner", station_.queue.counted(employ(member, *set_, std::move(reservation))));
  }
  if (turn_ && (!is_hiring(now) || now >= keep_turn_until_)) turn_.reset();
}

void Crew::recall_idle(SteadyClock::time_point now) {
  int surplus = demand_.surplus();
  if (surplus == 0) no_surplus_at_ = now;
  if (now - no_surplus_at_ < surplus_grace) surplus = 0;
  for (Member& member : members_) {
    if (!member.runner || member.runner->took_job()) continue;
    const bool unwanted = surplus-- > 0 || now - member.started > longest_idle_time;
    if (!unwanted || member.recalling || member.deleted || now < member.next_recall) continue;
    member.recalling = true;
    tasks_.start("taking back a runner", recall(member));
  }
}

// The runner is deleted first: GitHub refuses that if a job is on its way to it.
Task<> Crew::recall(Member& member) {
  const auto removed =
      co_await station_.bounded(admin_.remove_runner(member.runner->identity().id));
  const auto now = SteadyClock::now();
  member.deleted = removed.has_value();
  member.recalling = false;
  member.next_recall = now + time_between_recalls;
  if (removed) log_info("took back the idle runner '{}' and its GPUs", member.name);
  // A GitHub that cannot be reached must not keep the GPUs from other forges. A job that is on its
  // way gets time to arrive.
  const bool job_is_coming = !removed && cause_of(removed.error()) == Cause::job_running;
  const auto patience = longest_idle_time * (job_is_coming ? 2 : 1);
  if (removed || now - member.started > patience) member.runner->retire();
  station_.changed.notify();
}

Task<> Crew::employ(Members::iterator member, std::int64_t set, Reservation reservation) {
  station_.ledger.set(Ledger::Kind::runner, member->name);
  const auto enlisted = co_await station_.bounded(enlist(*member, set, std::move(reservation)));
  if (enlisted) co_return co_await work(member);
  note_failure(enlisted.error());
  co_await dismiss(member);
}

Task<> Crew::work(Members::iterator member) {
  co_await member->runner->run();
  co_await station_.before_leaving(dismiss(member));
}

Task<> Crew::dismiss(Members::iterator member) {
  while (member->recalling) {
    co_await station_.changed.wait();
  }
  const std::string name = member->name;
  count_jobs_taken();
  bool gone = member->working || member->deleted;
  if (member->runner && !gone && member->runner->failure())
    note_failure(*member->runner->failure());
  demand_.runner_ended(name, SteadyClock::now());
  members_.erase(member);
  station_.changed.notify();
  if (!gone) gone = (co_await station_.bounded(admin_.remove_runner_named(name))).has_value();
  if (gone) station_.ledger.erase(Ledger::Kind::runner, name);
}

Task<GitHubResult<>> Crew::enlist(Member& member, std::int64_t set, Reservation reservation) {
  CO_TRY_ASSIGN(Identity identity, co_await admin_.add_runner(set, member.name));
  member.runner.emplace(station_, station_.caller, std::move(identity), pool_,
                        RunnerPlan{.duty = Duty::in_set, .reservation = std::move(reservation)});
  co_return GitHubResult<>();
}

void Crew::note_failure(const GitHubError& error) {
  GitHubError setback = error;
  // The next runner has a name and a session of its own.
  const Cause cause = cause_of(error);
  if (cause == Cause::runner_gone || cause == Cause::session_conflict) {
    setback = {.message = error.message};
  }
  const Reaction reaction = setbacks_.note(setback);
  resume_at_ = SteadyClock::now() + reaction.pause;
  if (reaction.condition == Condition::online) return;
  trouble_ = reaction.condition;
  station_.health.report(part_, reaction.condition, describe_setback(setback));
}

}  // namespace gpu_runner
