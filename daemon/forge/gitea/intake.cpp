#include "daemon/forge/gitea/intake.hpp"

#include <algorithm>

#include "config/settings.hpp"
#include "daemon/loop/log.hpp"

namespace gpu_runner {
namespace {

// Both count the tasks that are taken but do not run. At the first, labels that would bring more
// of them are withheld. A job without labels matches even then, so at the second fetching stops.
constexpr int longest_backlog = 8;
constexpr int most_idle_tasks = 64;

// Gitea may miss a job without changing its version, as when two runners reach for the same one.
constexpr std::chrono::seconds trust_in_version{30};

}  // namespace

TaskPoller::TaskPoller(GiteaConnection& forge, TakenTasks& tasks, std::function<void()> on_answer)
    : forge_(forge),
      queue_(forge.queue),
      tasks_(tasks),
      on_answer_(std::move(on_answer)),
      empty_looks_(queue_.pools().size()),
      starvation_(queue_.pools().size()) {}

void TaskPoller::start_afresh() {
  declared_.reset();
  std::ranges::fill(empty_looks_, EmptyLook{});
}

// While the forge's version stands still, this is one call that the forge answers at once.
Task<GiteaResult<void>> TaskPoller::look_for_tasks() {
  CO_TRY(co_await serve_starved_pools());
  CO_TRY_ASSIGN(const bool asked, co_await sweep());
  if (asked) co_return GiteaResult<void>();
  for (std::size_t pool = 0; pool < queue_.pools().size(); ++pool) {
    const auto labels = offer(pool);
    if (!labels) continue;
    CO_TRY(co_await ask(pool, *labels));
    CO_TRY(co_await sweep());
    co_return GiteaResult<void>();
  }
  // There is no room, but `status` should still tell whether the forge is there.
  const Labels none;
  if (!declared_) CO_TRY(co_await declare(none));
  co_return GiteaResult<void>();
}

// Asks for each pool that may have a job waiting, in turns, until it is full or gets none. The
// largest goes first, since its jobs have the fewest chances. Says whether it asked at all.
Task<GiteaResult<bool>> TaskPoller::sweep() {
  std::vector<bool> drained(queue_.pools().size());
  bool asked = false;
  for (bool again = true; again;) {
    again = false;
    for (std::size_t pool = drained.size(); pool-- > 0;) {
      const auto labels = drained[pool] ? std::nullopt : offer(pool);
      if (!labels || known_version(pool, *labels) == version_) continue;
      CO_TRY_ASSIGN(const bool took, co_await ask(pool, *labels));
      drained[pool] = !took;
      asked = true;
      again = true;
    }
  }
  co_return asked;
}

// Takes one job for each pool that has been passed over for too long, and has none waiting here.
Task<GiteaResult<void>> TaskPoller::serve_starved_pools() {
  for (std::size_t position = starvation_.size(); position-- > 0;) {
    const auto room = backlog();
    if (!room || !is_starved(position)) continue;
    const auto labels = forge_.offers.labels_of(position, *room);
    if (!labels) continue;
    CO_TRY(co_await declare(*labels));
    Reservation none;
    CO_TRY_ASSIGN(const bool took, co_await fetch(position, *labels, none));
    if (!took) starvation_[position].reset();
  }
  co_return GiteaResult<void>();
}

bool TaskPoller::is_starved(std::size_t position) {
  const Pool& pool = queue_.pools()[position];
  StarvationTimer& timer = starvation_[position];
  const auto jobs = queue_.jobs();
  if (queue_.capacity(pool) > 0 || !queue_.can_serve(pool)) {
    timer.reset();
    return false;
  }
  timer.note_no_room(jobs.empty() ? "" : jobs.back()->id(), queue_.is_crowded(), Clock::now());
  const auto waits = [&](const auto& job) {
    return &job->pool() == &pool && job->state() == NodeJob::State::waiting;
  };
  return timer.is_due(forge_.settings.glance_interval, Clock::now()) &&
         std::ranges::none_of(jobs, waits) && !tasks_.has_one_on_its_way_to(pool);
}

// Nothing if no task at all may be fetched.
std::optional<Backlog> TaskPoller::backlog() const {
  const int idle = tasks_.idle();
  if (queue_.stopping() || idle >= most_idle_tasks) return std::nullopt;
  // The cpu pool's offer also brings jobs that name no pool, which need a GPU.
  const auto usual = route(queue_.pools(), {});
  const bool is_stuck = usual && !queue_.can_serve(**usual);
  return idle >= longest_backlog || is_stuck ? Backlog::full : Backlog::open;
}

std::optional<TaskPoller::Labels> TaskPoller::offer(std::size_t pool) const {
  const auto room = backlog();
  return room ? forge_.offers.offer(pool, *room) : std::nullopt;
}

// The version at which the forge last had nothing for these labels.
std::optional<std::int64_t> TaskPoller::known_version(std::size_t pool,
                                                      const Labels& labels) const {
  const EmptyLook& look = empty_looks_[pool];
  if (look.labels != labels || look.expiry < Clock::now()) return std::nullopt;
  return look.version;
}

Task<GiteaResult<void>> TaskPoller::declare(const Labels& labels) {
  if (declared_ == labels) co_return GiteaResult<void>();
  CO_TRY(co_await forge_.client.declare(labels));
  declared_ = labels;
  if (labels.empty()) on_answer_();
  co_return GiteaResult<void>();
}

// Says whether it got a task. No call gives one back, so room is held from before the fetch.
Task<GiteaResult<bool>> TaskPoller::ask(std::size_t position, const Labels& labels) {
  CO_TRY(co_await declare(labels));
  auto reservation = queue_.reserve(queue_.pools()[position]);
  if (!reservation) co_return false;
  auto took = co_await fetch(position, labels, reservation);
  reservation.give_back_quietly();
  co_return took;
}

// A task takes the reservation along.
Task<GiteaResult<bool>> TaskPoller::fetch(std::size_t position, const Labels& labels,
                                          Reservation& reservation) {
  if (queue_.stopping()) co_return false;
  const Pool& pool = queue_.pools()[position];
  const auto known = known_version(position, labels);
  auto reply = co_await forge_.client.fetch_task(known.value_or(0), tasks_.request_key().text());
  if (!reply && reply.error().reply_lost) {
    log_warning("the reply to a fetch from {} was lost; Gitea will time out any job that it held",
                forge_.registration.url);
  }
  if (!reply) co_return tl::unexpected(reply.error());
  on_answer_();
  version_ = reply->tasks_version;
  if (reply->task.is_null() || tasks_.contains(reply->task["id"].integer())) {
    tasks_.request_key().renew();
    if (known != version_) {
      empty_looks_[position] = {labels, version_, Clock::now() + trust_in_version};
    }
    co_return false;
  }
  empty_looks_[position] = {};
  tasks_.take(reply->task, pool, std::move(reservation));
  co_return true;
}

}  // namespace gpu_runner
