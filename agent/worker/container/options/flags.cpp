#include "agent/worker/container/options/flags.hpp"

#include "agent/worker/container/options/values.hpp"
#include "support/files.hpp"
#include "support/text.hpp"

namespace gpu_runner::container {
namespace {

using values::cut;
using Parse = Result<Value> (*)(std::string_view);
using Part = Object Request::*;

constexpr Part config = &Request::config;
constexpr Part host = &Request::host;
constexpr Part health = &Request::health;

Effect set(Part part, const char* key, Parse parse = values::text) {
  return [=](const Use& use) -> Result<> {
    TRY_ASSIGN(Value value, parse(use.value));
    (use.request.*part).set(key, std::move(value));
    return {};
  };
}

Effect add(const char* key, Parse parse = values::text) {
  return [=](const Use& use) -> Result<> {
    TRY_ASSIGN(Value value, parse(use.value));
    append(use.request.host, key, std::move(value));
    return {};
  };
}

Effect add_pair(const char* key, char separator) {
  return [=](const Use& use) -> Result<> {
    const auto [name, value] = cut(use.value, separator);
    put(use.request.host, key, name, value.value_or(""));
    return {};
  };
}

Effect keep(std::string Request::* field) {
  return [=](const Use& use) -> Result<> {
    use.request.*field = use.value;
    return {};
  };
}

Flag on_off(std::string_view name, Part part, const char* key, char letter = 0) {
  return {name, set(part, key, values::boolean), letter, true};
}

Result<> do_nothing(const Use&) {
  return {};
}

Result<> add_variable(const Use& use) {
  const auto [name, value] = cut(use.value, '=');
  if (name.empty() || name.find_first_of(" \t") != std::string::npos) {
    return fail("a variable's name is empty or has a blank");
  }
  const auto inherited = use.around.environment.find(name);
  if (value) {
    use.request.environment[name] = *value;
  } else if (inherited != use.around.environment.end()) {
    use.request.environment[name] = inherited->second;
  }
  return {};
}

Result<std::string> read_named_file(const Use& use, const std::string& name) {
  auto content = read_regular_file(use.around.folder / name, mib);
  if (content) return content;
  return fail("{}. The job's user must be able to read it; a pool's `files` can provide it",
              content.error().message);
}

Result<> add_variables(const Use& use) {
  TRY_ASSIGN(const std::string content, read_named_file(use, use.value));
  for (std::string line : split(replace_all(content, "\r\n", "\n"), '\n')) {
    line.erase(0, line.find_first_not_of(" \t"));
    if (!line.empty() && line.front() != '#') TRY(add_variable({line, use.around, use.request}));
  }
  return {};
}

// The engine wants a profile itself, and not its path.
Result<> add_security_option(const Use& use) {
  std::string option = use.value;
  if (option.starts_with("seccomp=") || option.starts_with("seccomp:")) {
    std::string profile = option.substr(option.find_first_of("=:") + 1);
    if (profile != "unconfined" && profile != "builtin") {
      TRY_ASSIGN(profile, read_named_file(use, profile));
    }
    option = "seccomp=" + profile;
  }
  append(use.request.host, "SecurityOpt", option);
  return {};
}

Result<> add_label(const Use& use) {
  const auto [name, value] = cut(use.value, '=');
  use.request.labels.set(name, value.value_or(""));
  return {};
}

Result<> add_alias(const Use& use) {
  use.request.aliases.push_back(use.value);
  return {};
}

Result<> set_pull(const Use& use) {
  if (use.value == "always") use.request.pull = PullPolicy::always;
  if (use.value == "missing") use.request.pull = PullPolicy::missing;
  if (use.value == "never") use.request.pull = PullPolicy::never;
  if (!use.request.pull) return fail("'{}' is not always, missing or never", use.value);
  return {};
}

Result<> drop_health_check(const Use& use) {
  TRY_ASSIGN(const Value dropped, values::boolean(use.value));
  if (dropped.boolean()) use.request.health.set("Test", Array{Value("NONE")});
  return {};
}

Result<Value> shell_test(std::string_view command) {
  return Array{"CMD-SHELL", command};
}

Result<Value> one_word(std::string_view word) {
  return Array{Value(word)};
}

std::vector<Flag> process_flags() {
  return {
      {"env", add_variable, 'e'},
      {"env-file", add_variables},
      {"user", set(config, "User"), 'u'},
      {"group-add", add("GroupAdd")},
      {"workdir", set(config, "WorkingDir"), 'w'},
      {"entrypoint", set(config, "Entrypoint", one_word)},
      {"name", keep(&Request::name)},
      {"label", add_label, 'l'},
      {"platform", keep(&Request::platform)},
      {"pull", set_pull},
      {"restart", set(host, "RestartPolicy", values::restart)},
      {"stop-signal", set(config, "StopSignal")},
      {"stop-timeout", set(config, "StopTimeout", values::integer)},
      on_off("init", host, "Init"),
      on_off("tty", config, "Tty", 't'),
      on_off("interactive", config, "OpenStdin", 'i'),
      // The container goes with the job in any case, and its output is needed until then.
      {"rm", do_nothing, 0, true},
      {"quiet", do_nothing, 'q', true},
      {"log-driver", do_nothing},
      {"log-opt", do_nothing},
      {"health-cmd", set(health, "Test", shell_test)},
      {"health-interval", set(health, "Interval", values::duration)},
      {"health-timeout", set(health, "Timeout", values::duration)},
      {"health-start-period", set(health, "StartPeriod", values::duration)},
      {"health-start-interval", set(health, "StartInterval", values::duration)},
      {"health-retries", set(health, "Retries", values::integer)},
      {"no-healthcheck", drop_health_check, 0, true},
  };
}

std::vector<Flag> access_flags() {
  return {
      {"gpus", add_gpus},
      {"device", add_device},
      {"device-cgroup-rule", add("DeviceCgroupRules")},
      {"runtime", set(host, "Runtime")},
      {"volume", add_volume, 'v'},
      {"volumes-from", add("VolumesFrom")},
      {"mount", add_mount},
      {"tmpfs", add_pair("Tmpfs", ':')},
      on_off("read-only", host, "ReadonlyRootfs"),
      on_off("privileged", host, "Privileged"),
      {"cap-add", add("CapAdd")},
      {"cap-drop", add("CapDrop")},
      {"security-opt", add_security_option},
      {"sysctl", add_pair("Sysctls", '=')},
      {"ipc", set(host, "IpcMode")},
      {"pid", set(host, "PidMode")},
      {"uts", set(host, "UTSMode")},
      {"userns", set(host, "UsernsMode")},
      {"cgroupns", set(host, "CgroupnsMode")},
      {"network", set(host, "NetworkMode")},
      {"net", set(host, "NetworkMode")},
      {"network-alias", add_alias},
      {"net-alias", add_alias},
      {"hostname", set(config, "Hostname"), 'h'},
      {"domainname", set(config, "Domainname")},
      {"add-host", add("ExtraHosts")},
      {"dns", add("Dns")},
      {"dns-search", add("DnsSearch")},
      {"dns-option", add("DnsOptions")},
      {"dns-opt", add("DnsOptions")},
      {"publish", add_port, 'p'},
      on_off("publish-all", host, "PublishAllPorts", 'P'),
      {"expose", add_exposed_port},
  };
}

std::vector<Flag> limit_flags() {
  return {
      {"shm-size", set(host, "ShmSize", values::bytes)},
      {"ulimit", add("Ulimits", values::ulimit)},
      {"memory", set(host, "Memory", values::bytes), 'm'},
      {"memory-swap", set(host, "MemorySwap", values::bytes)},
      {"memory-reservation", set(host, "MemoryReservation", values::bytes)},
      {"cpus", set(host, "NanoCpus", values::cpus)},
      {"cpu-shares", set(host, "CpuShares", values::integer), 'c'},
      {"cpu-period", set(host, "CpuPeriod", values::integer)},
      {"cpu-quota", set(host, "CpuQuota", values::integer)},
      {"cpuset-cpus", set(host, "CpusetCpus")},
      {"cpuset-mems", set(host, "CpusetMems")},
      {"pids-limit", set(host, "PidsLimit", values::integer)},
      {"oom-score-adj", set(host, "OomScoreAdj", values::integer)},
      on_off("oom-kill-disable", host, "OomKillDisable"),
      {"cgroup-parent", set(host, "CgroupParent")},
  };
}

}  // namespace

const std::vector<Flag>& all_flags() {
  static const std::vector<Flag> flags = [] {
    std::vector<Flag> all;
    for (const auto& group : {process_flags(), access_flags(), limit_flags()}) {
      all.insert(all.end(), group.begin(), group.end());
    }
    return all;
  }();
  return flags;
}

}  // namespace gpu_runner::container
