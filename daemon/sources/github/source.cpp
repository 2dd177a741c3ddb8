#include "daemon/sources/github/source.hpp"

#include <algorithm>
#include <list>

#include "config/settings.hpp"
#include "daemon/loop/task_group.hpp"
#include "daemon/scheduler/scheduler.hpp"
#include "daemon/sources/github/account.hpp"
#include "daemon/sources/github/runner/runner.hpp"
#include "daemon/sources/github/sets/fleet.hpp"
#include "support/text.hpp"

namespace gpu_runner {
namespace {

// The official runner obeys the proxy variables in its .env.
Result<HttpClient> client_for(const StoredRunner& runner, const Registration& registration) {
  Environment environment = current_environment();
  for (const auto& [name, value] : runner.variables) {
    if (to_lower(name).ends_with("_proxy")) environment[to_lower(name)] = value.string();
  }
  return HttpClient::make(registration.ca_pem, std::move(environment));
}

class GitHubSource final : public Source {
 public:
  GitHubSource(const Executor& executor, Node& node, Registration registration, HttpClient http)
      : station_(executor, node, std::move(registration), std::move(http)) {}

  Result<> add_scale_sets(const Account& account) {
    TRY_ASSIGN(Site site, parse_site(station_.registration.url));
    fleet_.emplace(station_, std::move(site), *account.owner, account.group);
    return {};
  }

  Result<> add_runner(const StoredRunner& stored, Duty duty) {
    const Pool& pool = pools_.emplace_back(pool_for(stored, station_.node.pools()));
    if (Scheduler(station_.node.machine(), 0).capacity(pool) == 0) {
      station_.health.report(
          fmt::format("runner '{}'", stored.identity.name), Condition::refused,
          fmt::format("its jobs need {} GPUs of one model, which this node does not own; see "
                      "node.gpus, or register again with --replace",
                      pool.gpus));
      return {};
    }
    GitHubCaller caller = station_.caller;
    if (!stored.variables.empty()) {
      TRY_ASSIGN(HttpClient http, client_for(stored, station_.registration));
      caller = GitHubCaller(std::move(http), station_.settings().protocol_version);
    }
    runners_.emplace_back(station_, std::move(caller), stored.identity, pool,
                          RunnerPlan{duty, stored.variables});
    stops_node_ = duty == Duty::one_job;
    return {};
  }

  Task<> run() override {
    Node& node = station_.node;
    TaskGroup parts(station_.executor);
    parts.start("completing orphaned jobs",
                complete_orphaned_jobs(node, station_.caller, station_.registration.url));
    if (fleet_) parts.start("the scale sets", fleet_->run());
    for (Runner& runner : runners_) {
      parts.start("a runner", serve(runner));
    }
    while (!node.stopping()) {
      co_await node.changed().wait();
      station_.changed.notify();
    }
    co_await parts.join();
    co_await station_.ledger.flush();
  }

  [[nodiscard]] SourceStatus status() const override {
    const Health::Report report = station_.health.overall();
    return {"github", station_.registration.url, station_.registration.name,
            std::string(to_string(report.condition)), report.detail};
  }

 private:
  Task<> serve(Runner& runner) {
    co_await runner.run();
    if (stops_node_ && !station_.node.stopping()) station_.node.stop(StopReason::shutdown);
  }

  Station station_;
  std::optional<Fleet> fleet_;
  std::list<Pool> pools_;
  std::list<Runner> runners_;
  bool stops_node_ = false;
};

Result<const Pool*> choose_pool(const std::vector<Pool>& pools, const std::string& name) {
  if (name.empty()) return &pools.back();
  return route(pools, {name});
}

}  // namespace

Result<std::unique_ptr<Source>> open_github_source(const Executor& executor, Node& node,
                                                   Registration registration) {
  TRY_ASSIGN(const Account account, read_account(registration));
  TRY_ASSIGN(const HttpClient http, HttpClient::make(registration.ca_pem));
  auto source = std::make_unique<GitHubSource>(executor, node, std::move(registration), http);
  if (account.owner) TRY(source->add_scale_sets(account));
  for (const StoredRunner& runner : account.runners) {
    TRY(source->add_runner(runner, Duty::lasting));
  }
  return source;
}

Result<std::unique_ptr<Source>> open_jit_source(const Executor& executor, Node& node,
                                                std::string_view config, const std::string& pool,
                                                const std::string& ca_pem) {
  const auto identity = read_jit_config(config);
  if (!identity) {
    return bad_input(
        "cannot read the just-in-time configuration: {}; pass GitHub's encoded_jit_config whole",
        identity.error().message);
  }
  TRY_ASSIGN(const Pool* chosen, choose_pool(node.pools(), pool));
  TRY_ASSIGN(const HttpClient http, HttpClient::make(ca_pem));
  Registration registration{.forge = "github",
                            .url = identity->github_url.empty() ? "GitHub" : identity->github_url,
                            .name = identity->name,
                            .ca_pem = ca_pem};
  auto source = std::make_unique<GitHubSource>(executor, node, std::move(registration), http);
  TRY(source->add_runner({*identity, chosen->name, chosen->gpus}, Duty::one_job));
  return source;
}

}  // namespace gpu_runner
