#include "daemon/workflow/survey/refusals.hpp"

#include <algorithm>
#include <map>
#include <set>

#include "agent/common/engine/reference.hpp"
#include "protocol/workflow/script.hpp"
#include "support/text.hpp"

namespace gpu_runner {
namespace {

std::string file_refusal(const std::string& path, const PoolSettings& pool) {
  // A step may have made those in its own folders.
  if (matches_any("/tmp/* /var/tmp/* /home/runner/* /dev/* /proc/* /sys/*", path) ||
      pool.limits.files.contains(path) || is_in_volume(path, pool) || path_exists(path)) {
    return "";
  }
  return fmt::format("this node has no file {}; add it to the pool's files, or to a volume", path);
}

std::string device_refusal(const std::string& path, const PoolSettings& pool) {
  const auto gives_it = [&](const std::string& device) {
    return is_within(path, device) || is_within(device, path);
  };
  if (path == "/dev/net/tun" || std::ranges::any_of(pool.limits.devices, gives_it)) return "";
  return fmt::format("the job has no device {}; add it to the pool's devices", path);
}

std::string image_refusal(const std::string& image, const PoolSettings& pool) {
  if (!unknown_in(image).empty()) return "";
  const auto reference = engine::parse_reference(image);
  if (!reference) return reference.error().message;
  const auto& allowed = pool.container_policy.images;
  const auto allows_it = [&](const std::string& pattern) { return reference->matches(pattern); };
  if (allowed.empty() || std::ranges::any_of(allowed, allows_it)) return "";
  return fmt::format("the image {} is not allowed; add it to the pool's container_images", image);
}

}  // namespace

bool is_in_volume(const std::string& path, const PoolSettings& pool) {
  return std::ranges::any_of(
      pool.volumes, [&](const VolumeSettings& volume) { return is_within(path, volume.path); });
}

std::string refusal_of(const Need& need, const PoolSettings& pool, const Settings& settings) {
  // Otherwise the image or the runner's own user decides.
  const bool is_sandboxed = pool.image.empty() && settings.sandbox.isolation != Isolation::none;
  switch (need.kind) {
    case NeedKind::sudo:
      if (!is_sandboxed || pool.sudo) return "";
      return "it calls sudo, which works only with sudo = true in the pool";
    case NeedKind::root:
      if (!is_sandboxed) return "";
      return fmt::format("it runs {} without sudo, and is root only in a pool with an image",
                         need.subject);
    case NeedKind::file:
      return file_refusal(need.subject, pool);
    case NeedKind::device:
      return device_refusal(need.subject, pool);
    case NeedKind::engine:
      if (settings.containers.engine != EngineSetting::none) return "";
      return R"(it uses containers, and containers.engine is "none")";
    case NeedKind::image:
      return image_refusal(need.subject, pool);
    case NeedKind::mistake:
      return need.subject;
    default:
      return "";
  }
}

std::vector<std::string> describe_refusals(const Needs& needs, const PoolSettings& pool,
                                           const Settings& settings) {
  std::set<std::string> seen;
  std::multimap<SourceLine, std::string> found;
  for (const Need& need : needs) {
    const std::string refusal = refusal_of(need, pool, settings);
    if (!refusal.empty() && seen.insert(refusal).second) found.emplace(need.source, refusal);
  }
  return texts_of(found, [](const auto& each) {
    return fmt::format("{}: {}", to_string(each.first), each.second);
  });
}

}  // namespace gpu_runner
