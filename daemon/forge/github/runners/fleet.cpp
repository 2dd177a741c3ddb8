#include "daemon/forge/github/runners/fleet.hpp"

#include <algorithm>

#include "daemon/loop/log.hpp"
#include "support/text.hpp"

namespace gpu_runner {
namespace {

using namespace std::chrono_literals;

}  // namespace

Fleet::Fleet(Station& station, Site site, OwnerCredential credential, std::int64_t group)
    : station_(station),
      group_(group),
      admin_(station.caller, std::move(site), std::move(credential), Retry{.attempts = 3}) {
  for (const Pool& pool : station.queue.pools()) {
    sets_.emplace_back(station, admin_, group, pool);
  }
}

Crew* Fleet::crew_of(const std::string& pool) {
  for (SetKeeper& set : sets_) {
    if (set.crew().pool().name == pool) return &set.crew();
  }
  return nullptr;
}

Task<> Fleet::run(const Strays& strays) {
  TaskGroup tasks(station_.executor);
  for (SetKeeper& set : sets_) {
    tasks.start("the scale set " + set.name(), station_.before_leaving(set.run()));
    tasks.start("the runners of " + set.name(), set.crew().run());
  }
  const StopCheck stopping = [this] { return station_.queue.stopping(); };
  while (!stopping()) {
    const bool had_strays = !strays.empty();
    const StopCheck is_due = [&] { return stopping() || (had_strays && strays.empty()); };
    const auto cleared = co_await station_.interruptible(clear_up(strays), stopping);
    if (!cleared) log_warning("cannot clear up on GitHub yet: {}", cleared.error().message);
    co_await station_.pause(5min, is_due);
  }
  co_await tasks.join();
}

Task<GitHubResult<>> Fleet::clear_up(const Strays& strays) {
  const Ledger::Entries runners = station_.ledger.entries(Ledger::Kind::runner);
  for (const auto& entry : runners) {
    const std::string& name = entry.first;
    const auto employs = [&](SetKeeper& set) { return set.crew().has_runner(name); };
    if (strays.has_runner(name) || std::ranges::any_of(sets_, employs)) continue;
    const auto removed = co_await admin_.remove_runner_named(name);
    if (removed) {
      station_.ledger.erase(Ledger::Kind::runner, name);
      station_.ledger.erase(Ledger::Kind::session, name);
    } else if (cause_of(removed.error()) != Cause::job_running) {
      co_return removed;
    }
  }
  // Nothing says that a job outlives its set.
  if (!strays.empty()) co_return GitHubResult<>();
  co_return co_await remove_unused_sets();
}

Task<GitHubResult<>> Fleet::remove_unused_sets() {
  const Ledger::Entries sets = station_.ledger.entries(Ledger::Kind::scale_set);
  for (const auto& entry : sets) {
    const std::string& name = entry.first;
    if (std::ranges::find(sets_, name, &SetKeeper::name) != sets_.end()) continue;
    CO_TRY(co_await admin_.remove(parse_integer(entry.second).value_or(group_), name));
    log_info("removed the scale set '{}', whose pool is gone", name);
    station_.ledger.erase(Ledger::Kind::scale_set, name);
    station_.ledger.erase(Ledger::Kind::session, name);
  }
  co_return GitHubResult<>();
}

}  // namespace gpu_runner
