#include "daemon/forge/github/runners/fleet.hpp"

#include <algorithm>

#include "daemon/loop/log.hpp"
#include "support/text.hpp"

namespace gpu_runner {
namespace {

using namespace std::chrono_literals;

}  // namespace

ScaleSets::ScaleSets(GitHubContext& github, Site site, OwnerCredential credential,
                     std::int64_t group)
    : github_(github),
      group_(group),
      admin_(github.caller, std::move(site), std::move(credential), Retry{.attempts = 3}) {
  for (const Pool& pool : github.queue.pools()) {
    sets_.emplace_back(github, admin_, group, pool);
  }
}

ScaleSetRunners* ScaleSets::runners_of(const std::string& pool) {
  for (ScaleSetListener& set : sets_) {
    if (set.runners().pool().name == pool) return &set.runners();
  }
  return nullptr;
}

Task<> ScaleSets::run(const FormerRunners& former) {
  TaskGroup tasks(github_.executor);
  for (ScaleSetListener& set : sets_) {
    tasks.start("the scale set " + set.name(), github_.before_leaving(set.run()));
    tasks.start("the runners of " + set.name(), set.runners().run());
  }
  const StopCheck stopping = [this] { return github_.queue.stopping(); };
  while (!stopping()) {
    const bool had_former = !former.empty();
    const StopCheck is_due = [&] { return stopping() || (had_former && former.empty()); };
    const auto cleared = co_await github_.interruptible(clear_up(former), stopping);
    if (!cleared) log_warning("cannot clear up on GitHub yet: {}", cleared.error().message);
    co_await github_.pause(5min, is_due);
  }
  co_await tasks.join();
}

Task<GitHubResult<>> ScaleSets::clear_up(const FormerRunners& former) {
  const CreatedObjects::Entries runners = github_.created.entries(CreatedObjects::Kind::runner);
  for (const auto& entry : runners) {
    const std::string& name = entry.first;
    const auto has_it = [&](ScaleSetListener& set) { return set.runners().has_runner(name); };
    if (former.has_runner(name) || std::ranges::any_of(sets_, has_it)) continue;
    const auto removed = co_await admin_.remove_runner_named(name);
    if (removed) {
      github_.created.erase(CreatedObjects::Kind::runner, name);
      github_.created.erase(CreatedObjects::Kind::session, name);
    } else if (cause_of(removed.error()) != Cause::job_running) {
      co_return removed;
    }
  }
  // Nothing says that a job outlives its set.
  if (!former.empty()) co_return GitHubResult<>();
  co_return co_await remove_unused_sets();
}

Task<GitHubResult<>> ScaleSets::remove_unused_sets() {
  const CreatedObjects::Entries sets = github_.created.entries(CreatedObjects::Kind::scale_set);
  for (const auto& entry : sets) {
    const std::string& name = entry.first;
    if (std::ranges::find(sets_, name, &ScaleSetListener::name) != sets_.end()) continue;
    CO_TRY(co_await admin_.remove(parse_integer(entry.second).value_or(group_), name));
    log_info("removed the scale set '{}', whose pool is gone", name);
    github_.created.erase(CreatedObjects::Kind::scale_set, name);
    github_.created.erase(CreatedObjects::Kind::session, name);
  }
  co_return GitHubResult<>();
}

}  // namespace gpu_runner
