#include "agent/worker/container/options/flags.hpp"

#include "agent/worker/container/options/values.hpp"
#include "support/files.hpp"
#include "support/text.hpp"

namespace gpu_runner::container {
namespace {

using values::cut;

struct PortRange {
  std::int64_t first = 0;
  std::int64_t last = 0;
};

Result<PortRange> read_ports(std::string_view text) {
  const auto [from, to] = cut(text, '-');
  const PortRange range{parse_integer(from).value_or(-1),
                        parse_integer(to.value_or(from)).value_or(-1)};
  if (range.first >= 0 && range.first <= range.last && range.last <= 65535) return range;
  return fail("'{}' is not a port, or a range such as 8000-8010", text);
}

// Removes what follows the last colon, and that colon.
std::string take_last(std::string& text) {
  const std::size_t colon = text.rfind(':');
  std::string last = text.substr(colon + 1);
  text.resize(colon == std::string::npos ? 0 : colon);
  return last;
}

Result<> set_mount_field(Object& mount, const std::string& key,
                         const std::optional<std::string>& given) {
  const std::string value = given.value_or("");
  if (key == "type") {
    mount.set("Type", to_lower(value));
  } else if (key == "source" || key == "src") {
    mount.set("Source", value);
  } else if (key == "target" || key == "destination" || key == "dst") {
    mount.set("Target", value);
  } else if (key == "readonly" || key == "ro") {
    TRY_ASSIGN(const Value on, values::boolean(given.value_or("true")));
    mount.set("ReadOnly", on);
  } else if (key == "volume-nocopy") {
    TRY_ASSIGN(const Value on, values::boolean(given.value_or("true")));
    put(mount, "VolumeOptions", "NoCopy", on);
  } else if (key == "bind-propagation") {
    put(mount, "BindOptions", "Propagation", value);
  } else if (key == "tmpfs-size") {
    TRY_ASSIGN(const Value size, values::bytes(value));
    put(mount, "TmpfsOptions", "SizeBytes", size);
  } else if (key == "tmpfs-mode" && parse_integer(value, 8)) {
    put(mount, "TmpfsOptions", "Mode", parse_integer(value, 8).value_or(0));
  } else if (key != "consistency") {
    return fail("its part '{}' is not understood", key);
  }
  return {};
}

bool is_permissions(std::string_view text) {
  return !text.empty() && text.find_first_not_of("rwm") == std::string_view::npos;
}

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

Result<> add_volume(const Use& use) {
  const auto parts = split(use.value, ':');
  if (parts.size() == 1 && use.value.starts_with('/')) {
    put(use.request.config, "Volumes", use.value, Object());
  } else if ((parts.size() == 2 || parts.size() == 3) && parts[1].starts_with('/')) {
    append(use.request.host, "Binds", use.value);
  } else {
    return fail("'{}' is not SOURCE:/TARGET or SOURCE:/TARGET:ro", use.value);
  }
  return {};
}

Result<> add_mount(const Use& use) {
  Object mount{{"Type", "volume"}};
  for (const auto& field : split(use.value, ',')) {
    const auto [key, value] = cut(field, '=');
    TRY(set_mount_field(mount, to_lower(key), value));
  }
  if (mount["Target"].string().empty()) return fail("'{}' has no target", use.value);
  append(use.request.host, "Mounts", std::move(mount));
  return {};
}

// [[ADDRESS:]HOST:]CONTAINER[/PROTOCOL]
Result<> add_port(const Use& use) {
  auto [address, protocol] = cut(use.value, '/');
  TRY_ASSIGN(const PortRange inner, read_ports(take_last(address)));
  const std::string host_ports = take_last(address);
  TRY_ASSIGN(const PortRange outer, read_ports(host_ports.empty() ? "0" : host_ports));
  std::erase_if(address, [](char c) { return c == '[' || c == ']'; });
  const bool one_by_one = !host_ports.empty() && inner.first != inner.last;
  if (one_by_one && outer.last - outer.first != inner.last - inner.first) {
    return fail("the two ranges of '{}' differ in length", use.value);
  }
  for (auto port = inner.first; port <= inner.last; ++port) {
    const std::string key = fmt::format("{}/{}", port, protocol.value_or("tcp"));
    const std::string host_port =
        one_by_one ? std::to_string(outer.first + port - inner.first) : host_ports;
    Array bindings = use.request.host["PortBindings"][key].array();
    bindings.emplace_back(Object{{"HostIp", address}, {"HostPort", host_port}});
    put(use.request.host, "PortBindings", key, std::move(bindings));
    put(use.request.config, "ExposedPorts", key, Object());
  }
  return {};
}

Result<> add_exposed_port(const Use& use) {
  const auto [ports, protocol] = cut(use.value, '/');
  TRY_ASSIGN(const PortRange range, read_ports(ports));
  for (auto port = range.first; port <= range.last; ++port) {
    put(use.request.config, "ExposedPorts", fmt::format("{}/{}", port, protocol.value_or("tcp")),
        Object());
  }
  return {};
}

// HOST[:CONTAINER][:PERMISSIONS], or a CDI name such as nvidia.com/gpu=all.
Result<> add_device(const Use& use) {
  if (!use.value.starts_with('/') && contains(use.value, "=")) {
    append(use.request.host, "DeviceRequests",
           Object{{"Driver", "cdi"}, {"DeviceIDs", Array{Value(use.value)}}});
    return {};
  }
  auto parts = split(use.value, ':');
  std::string permissions = "rwm";
  if (parts.size() > 1 && is_permissions(parts.back())) {
    permissions = parts.back();
    parts.pop_back();
  }
  if (parts.empty() || parts.size() > 2 || !parts.back().starts_with('/')) {
    return fail("'{}' is not the path of a device", use.value);
  }
  append(use.request.host, "Devices",
         Object{{"PathOnHost", parts.front()},
                {"PathInContainer", parts.back()},
                {"CgroupPermissions", permissions}});
  return {};
}

// "all", a count, or keys such as device=0,1 and capabilities=compute,utility.
Result<> add_gpus(const Use& use) {
  std::string text = use.value;
  std::erase_if(text, [](char c) { return c == '"' || c == '\''; });
  Object fields;
  std::string key = "count";
  for (const auto& field : split(text, ',')) {
    const auto [first, second] = cut(field, '=');
    if (second) key = first;
    if (key != "count" && key != "device" && key != "driver" && key != "capabilities") {
      return fail("its part '{}' is not understood", key);
    }
    append(fields, key, second.value_or(first));
  }
  const std::string count = join(fields["count"].strings(), ",");
  Value number = fields["device"].is_null() ? -1 : 0;
  if (!count.empty() && count != "all") {
    TRY_ASSIGN(number, values::integer(count));
  }
  append(fields, "capabilities", "gpu");
  append(use.request.host, "DeviceRequests",
         Object{{"Driver", join(fields["driver"].strings(), ",")},
                {"Count", number},
                {"DeviceIDs", fields["device"]},
                {"Capabilities", Array{fields["capabilities"]}}});
  return {};
}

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
