#include "daemon/forge/github/runners/set_keeper.hpp"

#include <algorithm>
#include <set>

#include "config/settings.hpp"
#include "daemon/forge/github/account.hpp"
#include "daemon/loop/log.hpp"
#include "support/text.hpp"

namespace gpu_runner {
namespace {

using namespace std::chrono_literals;

constexpr auto shortest_set_poll = 100ms;
// GPUs are held on the strength of the counts, so those are asked for when no message brings any.
constexpr auto trust_in_statistics = 30s;
constexpr std::size_t most_available = 10'000;

std::set<std::string> in_lower_case(const std::vector<std::string>& labels) {
  std::set<std::string> lowered;
  for (const std::string& label : labels) {
    lowered.insert(to_lower(label));
  }
  return lowered;
}

}  // namespace

SetKeeper::SetKeeper(Station& station, ScaleSetAdmin& admin, std::int64_t group, const Pool& pool)
    : station_(station),
      admin_(admin),
      wanted_{.name = name_on_github(station.registration.name, pool.name),
              .group = group,
              .labels = labels_on_github(pool, station.registration)},
      part_(fmt::format("scale set '{}'", wanted_.name)),
      crew_(station, admin, pool),
      setbacks_(station.settings.retry_refused) {
  station_.health.report(part_, Condition::connecting);
}

Task<> SetKeeper::run() {
  while (!station_.queue.stopping()) {
    GitHubResult<> step;
    if (connected_) {
      step = co_await listen();
    } else {
      step = co_await station_.bounded(connect());
    }
    if (!step) co_await recover(step.error());
  }
  if (session_) std::ignore = co_await station_.bounded(close_earlier_session());
}

Task<GitHubResult<>> SetKeeper::connect() {
  CO_TRY_ASSIGN(const ScaleSet set, co_await find_or_make_set());
  CO_TRY_ASSIGN(const SetStatistics statistics, co_await open_session(set.id));
  // Only now is it certain that the set is not another node's.
  CO_TRY(co_await update_labels(set));
  connected_ = true;
  last_statistics_ = SteadyClock::now();
  crew_.observe({.statistics = statistics});
  crew_.serve_set(set.id);
  station_.health.report(part_, Condition::online);
  co_return GitHubResult<>();
}

Task<GitHubResult<ScaleSet>> SetKeeper::find_or_make_set() {
  CO_TRY_ASSIGN(const auto found, co_await admin_.find(wanted_.group, wanted_.name));
  if (found) co_return *found;
  station_.ledger.set(Ledger::Kind::scale_set, wanted_.name, std::to_string(wanted_.group));
  co_await station_.ledger.flush();
  co_return co_await admin_.save(wanted_);
}

Task<GitHubResult<SetStatistics>> SetKeeper::open_session(std::int64_t set) {
  session_.emplace(admin_, set);
  CO_TRY(co_await close_earlier_session());
  auto opened = co_await session_->open();
  if (opened) {
    unnamed_session_ = false;
    station_.ledger.set(Ledger::Kind::scale_set, wanted_.name, std::to_string(wanted_.group));
    station_.ledger.set(Ledger::Kind::session, wanted_.name, session_->id());
  } else if (opened.error().maybe_done) {
    unnamed_session_ = true;
  } else if (cause_of(opened.error()) == Cause::session_conflict && unnamed_session_ &&
             crew_.empty()) {
    // A session cannot be closed without its id, but it goes with its set. Nothing says that jobs
    // outlive their set, so one that has any waits for the session to run out.
    CO_TRY_ASSIGN(const ScaleSet current, co_await admin_.get(set));
    if (current.statistics.value_or(SetStatistics()).assigned > 0) co_return opened;
    CO_TRY(co_await admin_.remove(wanted_.group, wanted_.name));
    unnamed_session_ = false;
    opened.error() = {.message = "the answer that opened its session was lost"};
  }
  co_return opened;
}

Task<GitHubResult<>> SetKeeper::update_labels(ScaleSet set) {
  const auto wanted = in_lower_case(wanted_.labels);
  if (in_lower_case(set.labels) == wanted) co_return GitHubResult<>();
  set.labels = wanted_.labels;
  CO_TRY_ASSIGN(const ScaleSet saved, co_await admin_.save(set));
  if (in_lower_case(saved.labels) == wanted) co_return GitHubResult<>();
  log_warning(
      "{} answers only to {}, not to {}: Enterprise Server keeps several labels from 3.21 on, or "
      "with DistributedTask.AllowRunnerScaleSetCustomLabels",
      part_, join(saved.labels, ", "), join(wanted_.labels, ", "));
  co_return GitHubResult<>();
}

Task<GitHubResult<>> SetKeeper::close_earlier_session() {
  const auto& sessions = station_.ledger.entries(Ledger::Kind::session);
  const auto earlier = sessions.find(wanted_.name);
  if (earlier == sessions.end()) co_return GitHubResult<>();
  const auto closed = co_await session_->close(earlier->second);
  // Any other refusal says that there is no such session.
  if (!closed && closed.error().kind != GitHubError::Kind::rejected) co_return closed;
  station_.ledger.erase(Ledger::Kind::session, wanted_.name);
  co_return GitHubResult<>();
}

Task<GitHubResult<>> SetKeeper::listen() {
  const StopCheck stopping = [this] { return station_.queue.stopping(); };
  const auto early = last_poll_ + shortest_set_poll - SteadyClock::now();
  co_await station_.pause(std::chrono::ceil<Milliseconds>(early), stopping);
  last_poll_ = SteadyClock::now();
  // The server reads the capacity only when a poll begins.
  const int capacity = crew_.capacity();
  const StopCheck outdated = [&] { return stopping() || crew_.capacity() != capacity; };
  CO_TRY(co_await station_.interruptible(acquire_available(), stopping));
  std::optional<SetNews> news;
  CO_TRY(co_await station_.interruptible(poll(capacity, news), outdated));
  if (news) co_return co_await station_.bounded(digest(std::move(*news)));
  co_return co_await station_.interruptible(check_statistics(), stopping);
}

Task<GitHubResult<>> SetKeeper::poll(int capacity, std::optional<SetNews>& news) {
  CO_TRY_ASSIGN(news, co_await session_->poll(capacity));
  note_success();
  co_return GitHubResult<>();
}

Task<GitHubResult<>> SetKeeper::digest(SetNews news) {
  for (const std::int64_t request : news.available) {
    if (available_.size() < most_available && std::ranges::count(available_, request) == 0) {
      available_.push_back(request);
    }
  }
  for (const auto& [job, labels] : news.job_labels) {
    station_.pool_choice.note_labels(job, labels);
  }
  if (news.statistics) last_statistics_ = SteadyClock::now();
  crew_.observe(news);
  co_return co_await session_->delete_message(news.message_id);
}

// A job that is left alone can go to another node, so no more are taken than the capacity allows.
Task<GitHubResult<>> SetKeeper::acquire_available() {
  while (!available_.empty() && crew_.statistics().assigned < crew_.capacity()) {
    const std::vector<std::int64_t> requests{available_.front()};
    const auto won = co_await session_->acquire(requests);
    if (!won && cause_of(won.error()) != Cause::not_found) co_return tl::unexpected(won.error());
    available_.pop_front();
    if (won.value_or(0) == 0) continue;
    SetStatistics statistics = crew_.statistics();
    ++statistics.assigned;
    crew_.observe({.statistics = statistics});
  }
  co_return GitHubResult<>();
}

Task<GitHubResult<>> SetKeeper::check_statistics() {
  const auto now = SteadyClock::now();
  if (crew_.statistics().assigned == 0 || now - last_statistics_ < trust_in_statistics) {
    co_return GitHubResult<>();
  }
  last_statistics_ = now;
  CO_TRY_ASSIGN(const ScaleSet set, co_await admin_.get(session_->set()));
  crew_.observe({.statistics = set.statistics});
  co_return GitHubResult<>();
}

Task<> SetKeeper::recover(GitHubError error) {
  const Reaction reaction = setbacks_.note(error);
  // A new session also brings new counts, and shows at once that GitHub is back.
  if (cause_of(error) != Cause::passing || reaction.condition != Condition::online) {
    connected_ = false;
    crew_.serve_set(std::nullopt);
  }
  if (reaction.condition != Condition::online) {
    station_.health.report(part_, reaction.condition, describe_setback(error));
  }
  const StopCheck stopping = [this] { return station_.queue.stopping(); };
  co_await station_.pause(reaction.pause, stopping);
}

void SetKeeper::note_success() {
  setbacks_.clear();
  station_.health.report(part_, Condition::online);
}

}  // namespace gpu_runner
