#include "daemon/forge/gitea/queue_poller.hpp"

#include <algorithm>
#include <ranges>
#include <set>
#include <tuple>
#include <utility>

#include "support/text.hpp"

namespace gpu_runner {
namespace {

using namespace std::chrono_literals;

// Gitea shows a runner as offline after a minute without a call.
constexpr auto time_between_declarations = 30s;
// When two runners reach for one job, the loser gets none although there may be more.
constexpr int refusals_of_a_phantom = 2;
constexpr std::chrono::steady_clock::duration least_time_as_a_phantom = 1min;
constexpr std::chrono::steady_clock::duration most_time_as_a_phantom = 1h;
// A place in Slurm's queue may have taken hours to earn.
constexpr auto longest_outage_in_line = 1h;
// A long queue takes the forge many requests, so reading it gets at most this part of the time.
constexpr int times_as_long_at_rest = 4;

}  // namespace

// The pauses double.
bool QueuePoller::Waiting::is_phantom() const {
  const auto pause =
      std::clamp(refused_at - first_refused_at, least_time_as_a_phantom, most_time_as_a_phantom);
  return refusals >= refusals_of_a_phantom && Clock::now() - refused_at < pause;
}

bool QueuePoller::Waiting::comes_with(const Labels& declared) const {
  return std::ranges::all_of(job.labels, [&](const std::string& label) {
    return std::ranges::count(declared, label) > 0;
  });
}

QueuePoller::QueuePoller(GiteaConnection& forge, TakenTasks& tasks, GiteaQueue listing,
                         std::function<void()> on_answer)
    : forge_(forge),
      queue_(forge.queue),
      tasks_(tasks),
      listing_(std::move(listing)),
      on_answer_(std::move(on_answer)) {
  std::set<std::string> labels;
  for (std::size_t pool = 0; pool < queue_.pools().size(); ++pool) {
    const Labels own = forge_.pool_labels.all(pool);
    labels.insert(own.begin(), own.end());
  }
  offered_.assign(labels.begin(), labels.end());
}

Task<GiteaResult<void>> QueuePoller::look_for_tasks() {
  // Only the next answer tells whether a task was lost, and Forgejo then sends it again.
  if (tasks_.has_unanswered_fetch()) {
    const Labels none;
    CO_TRY(co_await fetch(none, nullptr, Reservation()));
  }
  // No room is asked for while the forge does not know the runner. Nothing is fetched with these.
  CO_TRY(co_await declare(offered_));
  if (Clock::now() >= next_reading_) CO_TRY(co_await read_queue());
  on_answer_();
  for (bool again = true; again;) {
    stand_in_line();
    CO_TRY_ASSIGN(again, co_await take_one());
  }
  co_return GiteaResult<void>();
}

Milliseconds QueuePoller::rest() {
  return std::chrono::ceil<Milliseconds>(std::max(next_reading_ - Clock::now(), Clock::duration()));
}

// Room that comes while the forge is away stands idle, so no more is asked for then.
void QueuePoller::start_afresh() {
  declared_.reset();
  next_reading_ = {};
  std::erase_if(places_, [&](const auto& place) {
    return Clock::now() - read_at_ > longest_outage_in_line || place.second->reserve();
  });
}

void QueuePoller::describe(SourceStatus& status) const {
  status.phantom_jobs = static_cast<int>(std::ranges::count_if(waiting_, &Waiting::is_phantom));
  if (status.phantom_jobs == 0) return;
  status.warnings.push_back(fmt::format(
      "the queue has {} that the forge does not give to this runner, such as '{}'; check that "
      "its repository has Actions on, and that --url named what the registration token is for",
      counted(status.phantom_jobs, "job"),
      std::ranges::find_if(waiting_, &Waiting::is_phantom)->job.name));
}

// The forge hands out first what has been ready for longest, but tells only when a job was made.
Task<GiteaResult<void>> QueuePoller::read_queue() {
  const PollTime started = Clock::now();
  auto listed = co_await listing_.list(forge_.http, forge_.registration.url, offered_);
  if (!listed) co_return tl::unexpected(listed.error());
  std::map<std::int64_t, Waiting> present;
  for (ListedJob& job : *listed) {
    const auto pool = forge_.choose_pool(job.labels, nullptr);
    if (!pool) continue;
    Waiting& waiting = present[job.id];
    waiting = {.pool = job.labels.empty() ? nullptr : *pool, .first_seen = started};
    waiting.job = std::move(job);
  }
  for (Waiting& known : waiting_) {
    const auto found = present.find(known.job.id);
    if (found != present.end()) found->second = std::move(known);
  }
  waiting_.clear();
  for (auto& [id, waiting] : present) {
    waiting_.push_back(std::move(waiting));
  }
  std::ranges::sort(waiting_, {},
                    [](const Waiting& each) { return std::tie(each.first_seen, each.job.id); });
  read_at_ = started;
  const auto pause = times_as_long_at_rest * (Clock::now() - started);
  next_reading_ = Clock::now() + std::max<Clock::duration>(pause, forge_.settings.poll_interval);
  co_return GiteaResult<void>();
}

// A fetch brings the first job that has only declared labels. So a job is out of reach while one
// of another pool is ahead of it with some of its labels, and room for it would stand idle.
std::vector<const QueuePoller::Waiting*> QueuePoller::within_reach() const {
  std::vector<const Waiting*> reachable;
  std::map<Labels, const Waiting*> first_of_kind;
  for (const Waiting& waiting : waiting_) {
    const bool is_behind = std::ranges::any_of(first_of_kind, [&](const auto& kind) {
      return kind.second->pool != waiting.pool && kind.second->comes_with(waiting.job.labels);
    });
    if (!is_behind) reachable.push_back(&waiting);
    if (!waiting.is_phantom()) first_of_kind.try_emplace(waiting.job.labels, &waiting);
  }
  return reachable;
}

void QueuePoller::stand_in_line(const Waiting* served) {
  std::map<const Pool*, int> counts;
  for (const Waiting* waiting : within_reach()) {
    if (waiting->pool != nullptr && waiting != served && !waiting->is_phantom())
      ++counts[waiting->pool];
  }
  std::erase_if(places_, [&](const auto& place) { return !counts.contains(place.first); });
  for (const auto& [pool, count] : counts) {
    auto& place = places_[pool];
    if (!place) place = queue_.queue_up(*pool, forge_.last_repository);
    place->stand_for(count);
  }
}

// Says whether it has asked the forge.
Task<GiteaResult<bool>> QueuePoller::take_one() {
  // A node that is drained takes no call either.
  if (!tasks_.may_take_more() || !queue_.can_serve(queue_.pools().front())) co_return false;
  std::set<const Pool*> full;
  for (const Waiting* waiting : within_reach()) {
    const Pool* pool = waiting->pool;
    const bool leaves_to_others = pool == nullptr && forge_.settings.calls == CallOrder::last &&
                                  waiting->first_seen == read_at_;
    if (leaves_to_others || waiting->refused_at >= read_at_ || full.contains(pool)) continue;
    // A phantom has no place in line, but it costs nothing to try with room that is there.
    Reservation reservation = pool != nullptr ? queue_.reserve(*pool) : Reservation();
    if (pool != nullptr && !reservation) {
      full.insert(pool);
      continue;
    }
    stand_in_line(waiting);
    CO_TRY(co_await fetch(waiting->job.labels, pool, std::move(reservation)));
    co_return true;
  }
  co_return false;
}

Task<GiteaResult<void>> QueuePoller::fetch(Labels labels, const Pool* pool,
                                           Reservation reservation) {
  CO_TRY(co_await declare(labels));
  if (queue_.stopping()) co_return GiteaResult<void>();
  CO_TRY_ASSIGN(const FetchReply reply, co_await tasks_.fetch(0));
  const bool has_task = !reply.task.is_null();
  note_answer(labels, has_task);
  if (has_task) {
    tasks_.take(reply.task, pool != nullptr ? *pool : queue_.pools().front(),
                std::move(reservation));
  }
  co_return GiteaResult<void>();
}

// A task does not say which of the listed jobs it is. The next reading mends a wrong guess.
void QueuePoller::note_answer(const Labels& declared, bool has_task) {
  const auto may_come = [&](const Waiting& each) { return each.comes_with(declared); };
  const bool are_all_phantoms =
      std::ranges::all_of(waiting_ | std::views::filter(may_come), &Waiting::is_phantom);
  for (Waiting& waiting : waiting_ | std::views::filter(may_come)) {
    if (!has_task) {
      waiting.refused_at = Clock::now();
      if (waiting.refusals++ == 0) waiting.first_refused_at = waiting.refused_at;
    } else if (are_all_phantoms || !waiting.is_phantom()) {
      waiting.refusals = 0;
    }
  }
  const auto taken = std::ranges::find_if(
      waiting_, [&](const Waiting& each) { return may_come(each) && !each.is_phantom(); });
  if (has_task && taken != waiting_.end()) waiting_.erase(taken);
}

Task<GiteaResult<void>> QueuePoller::declare(Labels labels) {
  if (declared_ != labels || Clock::now() - declared_at_ > time_between_declarations) {
    CO_TRY(co_await forge_.client.declare(labels));
    declared_ = std::move(labels);
    declared_at_ = Clock::now();
  }
  co_return GiteaResult<void>();
}

}  // namespace gpu_runner
