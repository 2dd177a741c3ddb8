// The flags of flags.hpp that attach something: volumes, ports, devices and GPUs.
#include "agent/worker/container/options/flags.hpp"
#include "agent/worker/container/options/values.hpp"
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

}  // namespace gpu_runner::container
