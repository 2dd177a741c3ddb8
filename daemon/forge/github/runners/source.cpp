#include "daemon/forge/github/runners/source.hpp"

#include <algorithm>
#include <list>
#include <utility>

#include "config/settings.hpp"
#include "daemon/forge/github/account.hpp"
#include "daemon/forge/github/runners/fleet.hpp"
#include "daemon/forge/github/runners/runner.hpp"
#include "daemon/loop/task_group.hpp"

namespace gpu_runner {
namespace {

// Each such runner has a name of its own, and the next one sees its predecessor's job through.
constexpr const char* jit_owner = "a just-in-time runner";

class GitHubSource final : public Source {
 public:
  GitHubSource(const Executor& executor, JobQueue& queue, const Settings& settings,
               const fs::path& state_folder, Registration registration, std::string owner,
               HttpClient http)
      : station_(executor, queue, settings.github, state_folder, std::move(registration),
                 std::move(owner), std::move(http)),
        strays_(station_) {}

  Result<> add_scale_sets(const Account& account) {
    TRY_ASSIGN(Site site, parse_site(station_.registration.url));
    fleet_.emplace(station_, std::move(site), *account.owner, account.group);
    return {};
  }

  Result<> add_runner(const StoredRunner& stored, Duty duty) {
    const Pool& pool = pools_.emplace_back(pool_for(stored, station_.queue.pools()));
    if (!station_.queue.is_large_enough(pool)) {
      station_.health.report(
          fmt::format("runner '{}'", stored.identity.name), Condition::refused,
          fmt::format("its jobs need {} GPUs of one model, which this node does not own; see "
                      "node.gpus, or register again with --replace",
                      pool.gpus));
      return {};
    }
    TRY_ASSIGN(GitHubCaller caller, station_.caller_for(stored));
    runners_.emplace_back(station_, std::move(caller), stored.identity, pool,
                          RunnerPlan{duty, stored.variables});
    return {};
  }

  void when_a_runner_ends(std::function<void()> call) { on_runner_ended_ = std::move(call); }

  Task<> run() override {
    TaskGroup parts(station_.executor);
    if (!std::exchange(has_adopted_, true)) adopt_left_jobs();
    parts.start("runners that are gone", strays_.run());
    if (fleet_) parts.start("the scale sets", fleet_->run(strays_));
    for (Runner& runner : runners_) {
      parts.start("a runner", serve(runner));
    }
    while (!station_.queue.stopping()) {
      co_await station_.changed.wait();
    }
    co_await parts.join();
    co_await station_.ledger.flush();
  }

  // No coroutine, so that nothing takes the stopping node for one that shuts down.
  Task<> leave() override {
    station_.leaving = true;
    return station_.leave();
  }

  [[nodiscard]] SourceStatus status() const override {
    const Health::Report report = station_.health.overall();
    return {"github", station_.registration.url, station_.registration.name,
            std::string(to_string(report.condition)), report.detail};
  }

 private:
  void adopt_left_jobs() {
    for (LeftJob& left : list_left_jobs(station_.state_folder, station_.owner)) {
      const StoredRunner& taker = left.assignment.runner;
      const auto runner = std::ranges::find_if(
          runners_, [&](const Runner& each) { return each.identity().id == taker.identity.id; });
      Crew* crew = fleet_ && taker.identity.ephemeral ? fleet_->crew_of(taker.pool) : nullptr;
      if (runner != runners_.end()) {
        runner->adopt(std::move(left));
      } else if (crew != nullptr) {
        crew->adopt(std::move(left));
      } else {
        strays_.adopt(std::move(left));
      }
    }
  }

  Task<> serve(Runner& runner) {
    co_await runner.run();
    if (on_runner_ended_) on_runner_ended_();
  }

  Station station_;
  std::optional<Fleet> fleet_;
  std::list<Pool> pools_;
  std::list<Runner> runners_;
  Strays strays_;
  bool has_adopted_ = false;
  std::function<void()> on_runner_ended_;
};

Result<const Pool*> choose_pool(const std::vector<Pool>& pools, const std::string& name) {
  if (name.empty()) return &pools.back();
  return route(pools, {name});
}

}  // namespace

Result<std::unique_ptr<Source>> open_github_source(const Executor& executor, JobQueue& queue,
                                                   const Settings& settings,
                                                   const fs::path& state_folder,
                                                   Registration registration) {
  TRY_ASSIGN(const Account account, read_account(registration));
  TRY_ASSIGN(const HttpClient http, HttpClient::make(registration.ca_pem));
  const std::string owner = docket_owner(registration);
  auto source = std::make_unique<GitHubSource>(executor, queue, settings, state_folder,
                                               std::move(registration), owner, http);
  if (account.owner) TRY(source->add_scale_sets(account));
  for (const StoredRunner& runner : account.runners) {
    TRY(source->add_runner(runner, Duty::lasting));
  }
  return source;
}

Result<std::unique_ptr<Source>> open_jit_source(const Executor& executor, JobQueue& queue,
                                                const Settings& settings,
                                                const fs::path& state_folder,
                                                std::string_view config, const std::string& pool,
                                                const std::string& ca_pem,
                                                std::function<void()> on_done) {
  const auto identity = read_jit_config(config);
  if (!identity) {
    return bad_input(
        "cannot read the just-in-time configuration: {}; pass GitHub's encoded_jit_config whole",
        identity.error().message);
  }
  TRY_ASSIGN(const Pool* chosen, choose_pool(queue.pools(), pool));
  TRY_ASSIGN(const HttpClient http, HttpClient::make(ca_pem));
  Registration registration{.forge = "github",
                            .url = identity->github_url.empty() ? "GitHub" : identity->github_url,
                            .name = identity->name,
                            .ca_pem = ca_pem};
  auto source = std::make_unique<GitHubSource>(executor, queue, settings, state_folder,
                                               std::move(registration), jit_owner, http);
  TRY(source->add_runner({*identity, chosen->name, chosen->gpus}, Duty::one_job));
  source->when_a_runner_ends(std::move(on_done));
  return source;
}

}  // namespace gpu_runner
