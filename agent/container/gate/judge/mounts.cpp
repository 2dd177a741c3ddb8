// Reads the four ways of asking for a mount. Whether a path may be bound is settled where it is
// looked up, in host/bind_source.cpp.
#include <algorithm>

#include "agent/container/gate/judge/parts.hpp"
#include "support/text.hpp"

namespace gpu_runner::gate {
namespace {

// Podman joins a mount's parts into one text and splits that again.
Result<std::string> checked_target(const std::string& target) {
  const bool plain = std::ranges::none_of(target, [](unsigned char letter) {
    return letter < ' ' || letter == ',' || letter == ':' || letter == '"';
  });
  if (!target.starts_with('/') || !plain) {
    return bad_input("'{}' must be an absolute path without commas, colons or quotes", target);
  }
  // NVIDIA's tools can be set to read the names below it as a list of GPUs.
  if (contains(target, "nvidia-container-devices")) {
    return bad_input("nothing may be mounted at {}; ask for GPUs with --gpus", target);
  }
  std::string normal = fs::path(target).lexically_normal().string();
  if (normal.size() > 1 && normal.ends_with('/')) normal.pop_back();
  return normal;
}

Result<> add(Hearing& hearing, MountRequest mount) {
  TRY_ASSIGN(mount.target, checked_target(mount.target));
  const bool fit = mount.kind == MountRequest::Kind::bind
                       ? mount.source.starts_with('/') && !contains(mount.source, {"\0", 1})
                       : mount.source.empty() || is_plain_name(mount.source);
  if (!fit) return bad_input("'{}' is neither an absolute path nor a volume's name", mount.source);
  hearing.verdict.mounts.push_back(std::move(mount));
  return {};
}

// [SOURCE:]TARGET[:OPTIONS]. Of the options only "ro" counts: the others relabel or chown the
// source, or let mounts out of the container.
Result<> add_short_form(Hearing& hearing, const std::string& text) {
  std::vector<std::string> parts = split(text, ':');
  if (parts.size() == 1) parts.insert(parts.begin(), "");
  if (parts.size() == 2) parts.emplace_back();
  if (parts.size() != 3) return bad_input("'{}' is not SOURCE:TARGET[:OPTIONS]", text);
  using enum MountRequest::Kind;
  return add(hearing, {.kind = parts[0].starts_with('/') ? bind : volume,
                       .source = parts[0],
                       .target = parts[1],
                       .read_only = std::ranges::count(split(parts[2], ','), "ro") > 0,
                       .makes_source = true});
}

Result<> add_tmpfs(Object& all, const std::string& target, const std::string& options) {
  for (const auto& option : split(options, ',')) {
    const std::string name = option.substr(0, option.find('='));
    const bool known = contains(" rw ro exec noexec suid nosuid nodev noatime size mode uid gid ",
                                " " + name + " ");
    if (!known || contains(option, ":")) return bad_input("'{}' is no tmpfs option", option);
  }
  TRY_ASSIGN(std::string checked, checked_target(target));
  all.set(std::move(checked), options);
  return {};
}

std::string tmpfs_options(const Value& settings, bool read_only) {
  Fields fields(settings);
  std::string options = read_only ? "ro" : "rw";
  if (const auto size = fields.take("SizeBytes").integer())
    options += fmt::format(",size={}", size);
  if (const auto mode = fields.take("Mode").integer()) options += fmt::format(",mode={:o}", mode);
  return options;
}

Result<> add_long_form(Hearing& hearing, const Value& mount, Object& tmpfs) {
  Fields fields(mount);
  const std::string type = fields.take("Type").string();
  const MountRequest request{
      .kind = type == "bind" ? MountRequest::Kind::bind : MountRequest::Kind::volume,
      .source = fields.take("Source").string(),
      .target = fields.take("Target").string(),
      .read_only = fields.take("ReadOnly").boolean(),
      .makes_source = Fields(fields.take("BindOptions")).take("CreateMountpoint").boolean()};
  const std::string options = tmpfs_options(fields.take("TmpfsOptions"), request.read_only);
  Fields volume(fields.take("VolumeOptions"));
  volume.drop({"NoCopy", "Labels"});
  TRY(volume.finish());
  fields.drop({"Consistency"});
  TRY(fields.finish());
  if (type == "tmpfs") return add_tmpfs(tmpfs, request.target, options);
  if (type != "bind" && type != "volume") {
    return bad_input("a mount's type must be bind, volume or tmpfs, not '{}'", type);
  }
  return add(hearing, request);
}

}  // namespace

Result<> judge_mounts(Hearing& hearing) {
  for (const auto& text : hearing.host.take("Binds").strings()) {
    TRY(add_short_form(hearing, text));
  }
  Object tmpfs(KeyCase::exact);
  const Value mounts = hearing.host.take("Mounts");
  for (const auto& mount : mounts.array()) {
    TRY(add_long_form(hearing, mount, tmpfs));
  }
  const Value asked = hearing.host.take("Tmpfs");
  for (const auto& [target, options] : asked.object()) {
    TRY(add_tmpfs(tmpfs, target, options.string()));
  }
  hearing.verdict.host_config.set("Tmpfs", std::move(tmpfs));
  const Value anonymous = hearing.config.take("Volumes");
  for (const auto& [target, nothing] : anonymous.object()) {
    if (std::ranges::count(hearing.verdict.mounts, target, &MountRequest::target) > 0) continue;
    TRY(add(hearing, {.kind = MountRequest::Kind::volume, .target = target}));
  }
  return {};
}

}  // namespace gpu_runner::gate
