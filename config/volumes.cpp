#include "config/volumes.hpp"

#include <algorithm>

#include "config/values.hpp"
#include "support/files.hpp"
#include "support/text.hpp"

namespace gpu_runner {

Result<> check_volume_name(std::string_view text) {
  if (text.starts_with('.')) return fail("must not start with '.'");
  return check_word(text);
}

Result<> check_volume_path(std::string_view text) {
  TRY(check_absolute_path(text));
  const fs::path path = text;
  if (path.lexically_normal().string() != text || (text.ends_with('/') && text != "/")) {
    return fail("must be written without '.', '..' or a spare '/'");
  }
  for (const auto* folder : {"/proc", "/sys", "/dev", "/home/.gpu-runner"}) {
    if (is_within(path, folder)) return fail("must not lie in {}", folder);
  }
  for (const auto* folder : {"/home/runner/work", "/tmp", "/etc"}) {
    if (is_within(folder, path)) return fail("must not cover the job's {}", folder);
  }
  return {};
}

Result<> check_volume(const VolumeSettings& volume, const std::vector<VolumeSettings>& earlier) {
  if (volume.name.empty()) {
    return fail(R"(this volume has no name; add a line such as name = "models")");
  }
  if (std::ranges::count(earlier, volume.name, &VolumeSettings::name) != 0) {
    return fail("there is a volume named '{}' already; rename one of them", volume.name);
  }
  if (volume.path.empty()) {
    return fail(R"(this volume has no path; add a line such as path = "/models")");
  }
  if (volume.source.empty() && !volume.writable) {
    return fail("this volume would stay empty; give it a source, or set writable = true");
  }
  return {};
}

Result<> resolve_volumes(PoolSettings& pool, const std::vector<VolumeSettings>& all) {
  std::vector<VolumeSettings> resolved;
  for (const auto& named : pool.volumes) {
    const auto volume = std::ranges::find(all, named.name, &VolumeSettings::name);
    if (volume == all.end()) {
      std::vector<std::string> names(all.size());
      std::ranges::transform(all, names.begin(), &VolumeSettings::name);
      return fail("no [[volume]] is named '{}'{}", named.name, did_you_mean(named.name, names));
    }
    for (const auto& other : resolved) {
      if (!is_within(volume->path, other.path) && !is_within(other.path, volume->path)) continue;
      return fail(
          "the paths of the volumes '{}' and '{}' overlap; a pool can have only one of them",
          other.name, volume->name);
    }
    resolved.push_back(*volume);
  }
  pool.volumes = std::move(resolved);
  return {};
}

}  // namespace gpu_runner
