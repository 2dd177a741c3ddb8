// `config check` and `config show`.
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "agent/services/kept/rules.hpp"
#include "config/load.hpp"
#include "config/settings.hpp"
#include "config/show.hpp"
#include "daemon/app/commands.hpp"
#include "daemon/app/terminal.hpp"
#include "daemon/app/web/access.hpp"
#include "daemon/forge/registration.hpp"
#include "daemon/gpu/discovery/discover.hpp"
#include "daemon/gpu/health/programs.hpp"
#include "daemon/node/agent_spec.hpp"
#include "daemon/node/disk/kept_caches.hpp"
#include "daemon/node/network.hpp"
#include "daemon/node/pool_features.hpp"
#include "daemon/node/scheduler/pools_in_force.hpp"
#include "daemon/queue/pool.hpp"
#include "daemon/queue/queue.hpp"
#include "daemon/slurm/login_node.hpp"
#include "support/files.hpp"
#include "support/process.hpp"
#include "support/text.hpp"
#include "support/typed_text.hpp"

namespace gpu_runner {
namespace {

struct SettingProblem {
  // As find_setting_places() names it: "web", "job.started_hook" or "pool[1]".
  std::string setting;
  std::string message;
};

// Whether settings that have loaded would also work on this node: what `serve` would refuse, and
// the files that jobs would miss. It forks, so run it before any thread starts. The daemon's own
// checks stop at the first mistake, so each is given one part of the settings.
class SettingsCheck {
 public:
  SettingsCheck(const Settings& settings, const fs::path& state_folder)
      : settings_(settings), state_folder_(state_folder) {}

  // `description` is the value of --machine.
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
    if (settings_.slurm.enabled) {
      note("slurm", slurm::check_settings(settings_));
      note("pool", make_pools(settings_, Machine()));
      return;
    }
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
    const Settings part{.node = settings_.node,
                        .pools = {pool},
                        .sandbox = settings_.sandbox,
                        .cache = settings_.cache};
    TRY(make_pools(part, machine));
    TRY(check_pools_on_demand(part, machine));
    return check_pools_on_host(part, state_folder_);
  }

  const Settings& settings_;
  const fs::path& state_folder_;
  std::vector<SettingProblem> problems_;
};

// In the form of load_settings(): one line "FILE:LINE:COLUMN: ..." for each problem.
Result<> check_on_this_node(const Settings& settings, const Invocation& invocation,
                            const std::string& file) {
  const auto places = find_setting_places(read_typed_file(settings.file, mib).value_or(""));
  std::vector<std::string> lines;
  for (const auto& [setting, message] :
       SettingsCheck(settings, invocation.state_folder).run(invocation.machine)) {
    // Most messages start with the very setting, which is closer than its table.
    auto place = places.find(message.substr(0, message.find_first_of(" :")));
    if (place == places.end() || !contains(place->first, ".")) place = places.find(setting);
    lines.push_back(place == places.end() ? message
                                          : fmt::format("{}:{}:{}: {}", file, place->second.line,
                                                        place->second.column, message));
  }
  if (lines.empty()) return {};
  return bad_input("{}", join(lines, "\n"));
}

// The history knows no hosts, so each repository counts as one of each forge.
std::vector<std::string> on_each_forge(const std::vector<std::string>& repositories,
                                       const fs::path& state_folder) {
  std::vector<std::string> names;
  const auto registrations = load_registrations(state_folder).value_or(std::vector<Registration>());
  for (const std::string& repository : repositories) {
    names.push_back("/" + repository);
    for (const Registration& registration : registrations) {
      names.push_back(full_repository_name(registration.url, repository));
    }
  }
  return names;
}

// A share or a pool may be meant for repositories that are yet to come, so these only warn.
std::vector<std::string> find_idle_patterns(const Settings& settings,
                                            const fs::path& state_folder) {
  const Value history = history::search(state_folder, {.limit = 0}).value_or(Value());
  const auto all = texts_of(history["repositories"].array(),
                            [](const Value& sums) { return sums["repository"].string(); });
  const auto known = on_each_forge(all, state_folder);
  std::vector<std::string> warnings;
  const auto check = [&](const std::string& owner, const std::string& pattern) {
    const auto matches = [&](const std::string& name) {
      return matches_repository({pattern}, name);
    };
    if (std::ranges::any_of(known, matches)) return;
    const std::string hint = pattern.find_first_of("/*") == std::string::npos
                                 ? fmt::format("; write '{0}/*' or 'OWNER/{0}'", pattern)
                                 : did_you_mean(pattern, all);
    warnings.push_back(fmt::format("'{}' in {} matches no repository that has run on this node{}",
                                   pattern, owner, hint));
  };
  std::vector<std::string> earlier;
  for (const ShareSettings& share : settings.shares) {
    for (const std::string& pattern : share.repositories) {
      const bool has_host = std::ranges::count(pattern, '/') > 1;
      if (matches_repository(earlier, has_host ? pattern : "/" + pattern)) {
        warnings.push_back(fmt::format(
            "'{}' in [[share]] matches nothing, as an earlier share takes its repositories; put "
            "the narrower share first",
            pattern));
      } else {
        check("[[share]]", pattern);
      }
    }
    earlier.insert(earlier.end(), share.repositories.begin(), share.repositories.end());
  }
  std::set<std::string> of_pools(settings.pool_defaults.repositories.begin(),
                                 settings.pool_defaults.repositories.end());
  for (const auto* pools : {&settings.pools, &settings.pool_overrides}) {
    for (const PoolSettings& pool : *pools) {
      of_pools.insert(pool.repositories.begin(), pool.repositories.end());
    }
  }
  for (const std::string& pattern : of_pools) {
    check("a pool's repositories", pattern);
  }
  return warnings;
}

// An operator may want one whole, such as the hub's for jobs that work offline.
std::vector<std::string> find_folders_of_tools(const CacheSettings& settings) {
  std::vector<std::string> warnings;
  for (const std::string& folder : kept::folders_to_keep(settings)) {
    const auto rules = kept::tool_rules();
    const auto rule = std::ranges::find_if(
        rules, [&](const kept::Rule& each) { return each.pattern.starts_with(folder + '/'); });
    if (rule == rules.end()) continue;
    warnings.push_back(fmt::format(
        "cache.folders names ~/{}, of which the node keeps what is safe as the cache '{}'. Now it "
        "keeps all, so jobs may get an old index or another job's build; remove the folder",
        folder, rule->cache));
  }
  return warnings;
}

Value problem_json(const std::string& line, const std::string& file) {
  const auto end = line.starts_with(file + ":") ? line.find(": ", file.size()) : std::string::npos;
  if (end == std::string::npos) return Object{{"line", {}}, {"column", {}}, {"message", line}};
  const auto numbers = split(line.substr(file.size() + 1, end - file.size() - 1), ':');
  return Object{{"line", parse_integer(numbers.front()).value_or(0)},
                {"column", parse_integer(numbers.back()).value_or(0)},
                {"message", line.substr(end + 2)}};
}

struct JsonWriter {
  Value operator()(const auto& plain) const { return plain; }
  Value operator()(const std::vector<int>& numbers) const {
    return Array(numbers.begin(), numbers.end());
  }
  Value operator()(const std::map<std::string, std::string>& entries) const {
    Object object(KeyCase::exact);
    for (const auto& [name, text] : entries) {
      object.set(name, text);
    }
    return object;
  }
};

Value settings_json(const std::vector<ShownTable>& tables) {
  Object document{{"pool", Array()}, {"volume", Array()}, {"share", Array()}};
  for (const ShownTable& table : tables) {
    Object entries;
    for (const auto& [key, value] : table.entries) {
      entries.set(std::string(key), std::visit(JsonWriter(), value));
    }
    Array repeated = document[table.name].array();
    repeated.emplace_back(entries);
    document.set(std::string(table.name), table.repeats ? Value(repeated) : Value(entries));
  }
  return document;
}

}  // namespace

Result<int> config_check_command(const Invocation& invocation, const fs::path& file) {
  const std::string name = file.empty() ? default_settings_file() : file;
  std::vector<std::string> warnings;
  const Result<> checked = load_settings(file).and_then([&](const Settings& settings) {
    warnings = find_idle_patterns(settings, invocation.state_folder);
    std::ranges::move(find_folders_of_tools(settings.cache), std::back_inserter(warnings));
    return check_on_this_node(settings, invocation, name);
  });
  std::ranges::for_each(warnings, print_warning);
  if (invocation.json) {
    Array problems;
    for (const auto& line : split(checked ? "" : checked.error().message, '\n')) {
      problems.push_back(problem_json(line, name));
    }
    print_json(Object{{"ok", checked.has_value()},
                      {"file", name},
                      {"problems", problems},
                      {"warnings", warnings}});
  } else if (checked) {
    Terminal(stdout).print_line(
        name + (path_exists(name) ? " is good" : " does not exist, and the defaults are good"));
  }
  TRY(checked);
  return EXIT_SUCCESS;
}

Result<int> config_show_command(const Invocation& invocation) {
  Settings settings = invocation.settings;
  const auto machine =
      discover_owned_machine(invocation.machine, settings.node, invocation.state_folder);
  // Written pools can be shown on any machine.
  if (settings.pools.empty()) TRY(machine);
  TRY_ASSIGN(settings.pools, pools_in_force(settings, machine.value_or(Machine())));
  const auto tables = show_settings(std::move(settings));
  if (invocation.json) {
    print_json(settings_json(tables));
  } else {
    Terminal(stdout).print_line(to_toml(tables));
  }
  return EXIT_SUCCESS;
}

}  // namespace gpu_runner
