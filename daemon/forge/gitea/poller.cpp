#include "daemon/forge/gitea/poller.hpp"

#include <algorithm>
#include <chrono>
#include <set>
#include <utility>

#include "config/settings.hpp"
#include "daemon/loop/async.hpp"
#include "support/text.hpp"

namespace gpu_runner {
namespace {

// Each such task has labels that the node had not seen. After them it declares only sure ones.
constexpr int most_unasked_tasks = 3;

constexpr std::chrono::seconds trust_in_version{30};

bool sets_room_aside(const Pool& pool) {
  return pool.gpus > 0 || pool.cpus > 0 || pool.memory_bytes > 0;
}

bool are_rivals(const Pool& one, const Pool& other) {
  if (&one == &other) return false;
  return (one.gpus == 0 && other.gpus == 0) || (sets_room_aside(one) && sets_room_aside(other));
}

bool waits_on_node(const std::shared_ptr<NodeJob>& job) {
  return job->state() == NodeJob::State::waiting ||
         job->phase() == NodeJob::Phase::waiting_for_gpus;
}

}  // namespace

TaskPoller::TaskPoller(GiteaConnection& forge, TakenTasks& tasks, std::function<void()> on_answer)
    : forge_(forge),
      queue_(forge.queue),
      tasks_(tasks),
      on_answer_(std::move(on_answer)),
      others_asked_at_(Clock::now() + round_of_polls(forge.settings.poll_interval)),
      turns_(queue_.pools().size()),
      calls_(forge.settings.poll_interval),
      spread_(forge.settings.poll_interval / 5, forge.settings.poll_interval / 5) {}

void TaskPoller::start_afresh() {
  declared_.reset();
  empty_looks_.clear();
}

// The spread keeps two sources from always wanting the same GPUs at the same moment.
Milliseconds TaskPoller::rest() {
  const PollTime now = Clock::now();
  const auto until = [&](PollTime time) { return std::chrono::ceil<Milliseconds>(time - now); };
  if (now < calls_.waits_until()) return until(calls_.waits_until());
  const Milliseconds usual = forge_.settings.poll_interval;
  const Milliseconds spread = (usual - usual / 5 + spread_.next()) *
                              calls_.poll_interval(rank(), now).count() / usual.count();
  return others_asked_at_ > now ? std::min(spread, until(*others_asked_at_)) : spread;
}

// While the forge's version stands still, this is one call that the forge answers at once.
Task<GiteaResult<void>> TaskPoller::look_for_tasks() {
  watch_pools();
  CO_TRY(co_await serve_starved_pools());
  CO_TRY_ASSIGN(const bool asked, co_await sweep());
  if (asked) co_return GiteaResult<void>();
  for (std::size_t pool = 0; pool < turns_.size(); ++pool) {
    const auto sure = offers(pool, false);
    if (sure.empty()) continue;
    CO_TRY(co_await ask(pool, sure.front()));
    CO_TRY(co_await sweep());
    co_return GiteaResult<void>();
  }
  // There is no room, but `status` should still tell whether the forge is there.
  const Labels none;
  if (!declared_) CO_TRY(co_await declare(none));
  co_return GiteaResult<void>();
}

// Asks for each pool that may have a job waiting, in turns, until it is full or gets none. Says
// whether it asked at all.
Task<GiteaResult<bool>> TaskPoller::sweep() {
  const auto order = sweep_order();
  for (const std::size_t pool : order) {
    if (has_room(pool) && !turns_[pool].beaten_since) turns_[pool].beaten_since = Clock::now();
  }
  const bool others_have_asked = others_asked_at_ <= Clock::now();
  if (others_have_asked) others_asked_at_.reset();
  if (tasks_.waiting_unasked() == 0) {
    forge_.pool_labels.doubt_jobs_before(now() - forge_.settings.glance_interval);
  }
  std::set<Labels> drained;
  const auto is_open = [&](const Labels& labels) {
    return !drained.contains(labels) && known_version(labels) != version_;
  };
  bool asked = false;
  for (bool again = true; again;) {
    again = false;
    for (const std::size_t pool : order) {
      const auto sets = offers(pool, others_have_asked);
      if (!sets.empty() && sets.front() == forge_.pool_labels.all(pool)) {
        turns_[pool].beaten_since.reset();
      }
      const auto labels = std::ranges::find_if(sets, is_open);
      if (labels == sets.end()) continue;
      CO_TRY_ASSIGN(const bool took, co_await ask(pool, *labels));
      watch_pools();
      if (!took) drained.insert(*labels);
      asked = true;
      again = true;
    }
  }
  co_return asked;
}

// The largest goes first, since its jobs have the fewest chances. But large jobs that keep coming
// must not shut the others out.
std::vector<std::size_t> TaskPoller::sweep_order() const {
  std::vector<std::size_t> order;
  std::vector<std::size_t> rest;
  for (std::size_t pool = turns_.size(); pool-- > 0;) {
    const auto& since = turns_[pool].beaten_since;
    const bool is_overdue = since && Clock::now() - *since >= forge_.settings.glance_interval;
    (is_overdue ? order : rest).push_back(pool);
  }
  order.insert(order.end(), rest.begin(), rest.end());
  return order;
}

// The sets of labels to ask with. Those that may bring a job for a full pool are used only when
// every node with room for it has had its turn.
std::vector<Labels> TaskPoller::offers(std::size_t position, bool others_have_asked) const {
  if (!may_fetch() || !has_room(position)) return {};
  const PoolLabels& labels = forge_.pool_labels;
  const Labels sure = labels.sure(position);
  const Labels all = labels.all(position);
  const int unasked = tasks_.waiting_unasked();
  if (sure == all || !others_have_asked || unasked >= most_unasked_tasks || lacks_usual_pool()) {
    return sure.empty() ? std::vector<Labels>() : std::vector<Labels>(1, sure);
  }
  if (unasked == 0 && labels.likely_misses_some(position)) return {all};
  return labels.likely(position);
}

// Takes one job for each pool that has been passed over for too long, and has none waiting here.
Task<GiteaResult<void>> TaskPoller::serve_starved_pools() {
  for (std::size_t position = turns_.size(); position-- > 0;) {
    const bool is_due =
        turns_[position].starvation.is_due(forge_.settings.glance_interval, Clock::now());
    if (!is_due || !may_fetch() || tasks_.waiting_unasked() > 0) continue;
    const Labels labels =
        lacks_usual_pool() ? forge_.pool_labels.sure(position) : forge_.pool_labels.all(position);
    CO_TRY(co_await declare(labels));
    Reservation none;
    CO_TRY(co_await fetch(position, labels, rank(), none));
    if (known_version(labels) == version_) turns_[position].starvation.reset();
    watch_pools();
  }
  co_return GiteaResult<void>();
}

// Between any two fetches, since a job may be over within one sweep.
void TaskPoller::watch_pools() {
  const auto jobs = queue_.jobs();
  const bool is_settled = !tasks_.has_one_on_its_way();
  const bool gives_way =
      is_settled && queue_.is_crowded() && std::ranges::none_of(jobs, waits_on_node);
  for (std::size_t position = 0; position < turns_.size(); ++position) {
    const Pool& pool = queue_.pools()[position];
    StarvationTimer& timer = turns_[position].starvation;
    bool has_job = tasks_.has_one_on_its_way(&pool);
    std::int64_t newest_rival = 0;
    for (const auto& job : jobs) {
      has_job |= &job->pool() == &pool && job->state() == NodeJob::State::waiting;
      if (!are_rivals(pool, job->pool())) continue;
      newest_rival = std::max(newest_rival, parse_integer(job->id()).value_or(0));
    }
    if (has_job || has_room(position) || !queue_.can_serve(pool)) {
      timer.reset();
    } else if (is_settled || timer.has_begun()) {
      // The job that takes the last of a pool's room does not pass it over.
      timer.note_no_room(newest_rival, gives_way, Clock::now());
    }
  }
}

bool TaskPoller::may_fetch() const {
  return tasks_.may_take_more() && Clock::now() >= calls_.waits_until();
}

bool TaskPoller::has_room(std::size_t position) const {
  return queue_.capacity(queue_.pools()[position]) > 0;
}

// That of the jobs that name no pool.
bool TaskPoller::lacks_usual_pool() const {
  const auto usual = route(queue_.pools(), {});
  return usual && !queue_.can_serve(**usual);
}

CallTurn::Rank TaskPoller::rank() const {
  const CallOrder order = forge_.settings.calls;
  if (expands_calls_ || order == CallOrder::first) return CallTurn::Rank::first;
  const auto has_gpus = [&](const Pool& pool) { return pool.gpus > 0 && queue_.can_serve(pool); };
  if (order == CallOrder::last || std::ranges::none_of(queue_.pools(), has_gpus)) {
    return CallTurn::Rank::last;
  }
  const Pool* of_calls = calls_.gets_calls(Clock::now()) ? forge_.pool_of_calls : nullptr;
  if (of_calls != nullptr && !queue_.can_serve(*of_calls)) return CallTurn::Rank::last;
  const auto lacks_gpus = [&](const Pool& pool) { return !queue_.can_serve(pool); };
  const bool is_busy = of_calls != nullptr ? queue_.capacity(*of_calls) == 0
                                           : std::ranges::any_of(queue_.pools(), lacks_gpus);
  return is_busy ? CallTurn::Rank::busy : CallTurn::Rank::first;
}

// The version at which the forge last had nothing for these labels.
std::optional<std::int64_t> TaskPoller::known_version(const Labels& labels) const {
  const auto look = empty_looks_.find(labels);
  if (look == empty_looks_.end() || look->second.expiry < Clock::now()) return std::nullopt;
  return look->second.version;
}

void TaskPoller::note_version(std::int64_t version) {
  if (std::exchange(version_, version) == version) return;
  empty_looks_.clear();
  if (!others_asked_at_) {
    others_asked_at_ = Clock::now() + round_of_polls(forge_.settings.poll_interval);
  }
}

// When two runners reach for the same job, the loser gets none although there may be more, and the
// version stays. So only a second look is trusted for long.
void TaskPoller::note_empty_look(const Labels& labels) {
  const Milliseconds trust = empty_looks_.contains(labels) ? Milliseconds(trust_in_version)
                                                           : forge_.settings.poll_interval / 2;
  empty_looks_[labels] = {version_, Clock::now() + trust};
  forge_.pool_labels.note_none_queued(labels);
}

Task<GiteaResult<void>> TaskPoller::declare(const Labels& labels) {
  if (declared_ == labels) co_return GiteaResult<void>();
  CO_TRY_ASSIGN(const DeclareReply reply, co_await forge_.client.declare(labels));
  expands_calls_ = reply.expands_calls;
  declared_ = labels;
  if (labels.empty()) on_answer_();
  co_return GiteaResult<void>();
}

// Says whether it got a task. No call gives one back, so room is held from before the fetch.
Task<GiteaResult<bool>> TaskPoller::ask(std::size_t position, const Labels& labels) {
  CO_TRY(co_await declare(labels));
  // Its own reservation must not make the node seem busy.
  const CallTurn::Rank turn = rank();
  auto reservation = queue_.reserve(queue_.pools()[position]);
  if (!reservation) co_return false;
  auto took = co_await fetch(position, labels, turn, reservation);
  reservation.give_back_quietly();
  co_return took;
}

// A task takes the reservation along.
Task<GiteaResult<bool>> TaskPoller::fetch(std::size_t position, const Labels& labels,
                                          CallTurn::Rank turn, Reservation& reservation) {
  if (queue_.stopping()) co_return false;
  const Pool& pool = queue_.pools()[position];
  const auto known = known_version(labels);
  const bool holds_back = version_ > 0 && calls_.holds_back(turn);
  const std::int64_t named = holds_back ? version_ + 1 : known.value_or(0);
  auto reply = co_await tasks_.fetch(named);
  if (!reply) co_return tl::unexpected(reply.error());
  on_answer_();
  note_version(reply->tasks_version);
  if (reply->task.is_null()) {
    if (holds_back && version_ == named) {
      calls_.let_others_go(turn, Clock::now());
      co_return false;
    }
    calls_.note_look();
    if (known != version_) note_empty_look(labels);
    co_return false;
  }
  calls_.note_look();
  empty_looks_.erase(labels);
  const auto task = tasks_.take(reply->task, pool, std::move(reservation));
  if (task->is_call()) co_await follow_call(task);
  co_return true;
}

// Only its jobs show how much room is left for the next.
Task<> TaskPoller::follow_call(std::shared_ptr<const TaskRun> call) {
  calls_.note_call(Clock::now());
  const PollTime end = Clock::now() + forge_.settings.poll_interval;
  while (call->is_on_its_way() && !queue_.stopping() && Clock::now() < end) {
    co_await sleep_for(Milliseconds(5));
  }
  if (rank() == CallTurn::Rank::busy) calls_.let_others_go(CallTurn::Rank::busy, Clock::now());
}

}  // namespace gpu_runner
