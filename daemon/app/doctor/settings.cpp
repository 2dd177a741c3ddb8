#include "daemon/app/doctor/settings.hpp"

#include <unistd.h>

#include <algorithm>
#include <utility>

#include "daemon/app/web/access.hpp"
#include "daemon/gpu/discovery/discover.hpp"
#include "daemon/gpu/health/programs.hpp"
#include "daemon/node/agent_spec.hpp"
#include "daemon/node/network.hpp"
#include "daemon/node/pool_features.hpp"
#include "daemon/node/scheduler/pools_in_force.hpp"
#include "daemon/queue/pool.hpp"
#include "support/process.hpp"
#include "support/typed_text.hpp"

namespace gpu_runner::doctor {
namespace {

// The daemon's own checks stop at the first mistake, so each is given one part of the settings.
class SettingsCheck {
 public:
  SettingsCheck(const Settings& settings, const fs::path& state_folder)
      : settings_(settings), state_folder_(state_folder) {}

  std::vector<SettingProblem> run(const fs::path& description) && {
    check_files();
    check_network();
    note("health", health::check_programs({.probe = settings_.health.probe}));
    note("health", health::check_programs({.hook = settings_.health.hook}));
    if (settings_.web.enabled) note("web", web::Access::from(settings_.web));
    check_job_setup();
    // Last, because discovery starts threads.
    check_pools(description);
    return std::move(problems_);
  }

 private:
  template <typename T>
  bool note(const std::string& setting, const Result<T>& result) {
    if (!result) problems_.push_back({setting, result.error().message});
    return result.has_value();
  }

  void check_file(const std::string& setting, const std::string& path, int use) {
    if (path.empty() || (::access(path.c_str(), use) == 0 && !is_folder(path))) return;
    problems_.push_back(
        {setting, fmt::format("{} names {}, which is not {} file; provide it or remove the setting",
                              setting, path, use == X_OK ? "an executable" : "a readable")});
  }

  // bash and ssh read these files themselves.
  void check_unix_text(const std::string& setting, const std::string& path,
                       std::string_view suffix) {
    const std::string bytes = path.ends_with(suffix) ? read_file(path, mib).value_or("") : "";
    if (decode_typed_text(bytes) == bytes) return;
    problems_.push_back({setting, fmt::format("{} names {}, which has a byte order mark or Windows "
                                              "line ends; convert it with dos2unix",
                                              setting, path)});
  }

  void check_files() {
    check_file("job.started_hook", settings_.job.started_hook, R_OK);
    check_file("job.completed_hook", settings_.job.completed_hook, R_OK);
    check_file("actions.node20", settings_.actions.node20, X_OK);
    check_file("actions.node24", settings_.actions.node24, X_OK);
    check_file("debug.authorized_keys", settings_.debug.authorized_keys, R_OK);
    check_file("debug.relay_key", settings_.debug.relay_key, R_OK);
    check_file("debug.sshd", settings_.debug.sshd, X_OK);
    check_unix_text("job.started_hook", settings_.job.started_hook, ".sh");
    check_unix_text("job.completed_hook", settings_.job.completed_hook, ".sh");
    check_unix_text("debug.relay_key", settings_.debug.relay_key, "");
    const std::string& path = settings_.job.path;
    if (!path.empty() && !find_program("bash", path) && !find_program("sh", path)) {
      problems_.push_back({"job.path",
                           "job.path has neither bash nor sh, so no script can run; it is the "
                           "whole PATH, so add /usr/bin and /bin"});
    }
  }

  void check_network() {
    NetworkSettings proxy = settings_.network;
    note("network", read_network({.ca_file = std::exchange(proxy.ca_file, {})}));
    note("network", read_network(proxy));
  }

  void check_job_setup() {
    const SandboxSettings no_sandbox{.isolation = Isolation::none};
    note("cache",
         make_common_spec({.sandbox = no_sandbox, .cache = settings_.cache}, state_folder_));
    note("sandbox", make_common_spec({.sandbox = settings_.sandbox}, state_folder_));
  }

  void check_pools(const fs::path& description) {
    auto machine = discover_owned_machine(description, settings_.node, state_folder_);
    // Nothing is known of the GPUs then, but the rest of each pool can be checked.
    if (!note("node.gpus", machine)) machine = Machine{.warnings = {machine.error().message}};
    for (std::size_t index = 0; index < settings_.pools.size(); ++index) {
      note(fmt::format("pool[{}]", index), check_pool(settings_.pools[index], *machine));
    }
    if (!settings_.pools.empty()) return;
    const auto pools = pools_in_force(settings_, *machine);
    if (!note("pool_overrides", pools)) return;
    // A mistake in [pool_defaults] is listed once, and not for each pool.
    Settings unchanged = settings_;
    unchanged.pool_overrides.clear();
    for (const PoolSettings& pool : pools_in_force(unchanged, *machine).value_or(*pools)) {
      const auto& in_force = *std::ranges::find(*pools, pool.name, &PoolSettings::name);
      const auto checked = check_pool(in_force, *machine);
      if (!checked && !check_pool(pool, *machine)) {
        note("pool_defaults", checked);
        return;
      }
      note("pool_overrides." + pool.name, checked);
    }
  }

  [[nodiscard]] Result<> check_pool(const PoolSettings& pool, const Machine& machine) const {
    const Settings part{.node = settings_.node, .pools = {pool}, .sandbox = settings_.sandbox};
    TRY(make_pools(part, machine));
    return check_pools_on_host(part, state_folder_);
  }

  const Settings& settings_;
  const fs::path& state_folder_;
  std::vector<SettingProblem> problems_;
};

}  // namespace

std::vector<SettingProblem> check_settings(const Settings& settings, const fs::path& state_folder,
                                           const fs::path& description) {
  return SettingsCheck(settings, state_folder).run(description);
}

}  // namespace gpu_runner::doctor
