#include "agent/sandbox/volumes/volumes.hpp"

#include <sys/stat.h>

#include "agent/sandbox/paths.hpp"
#include "agent/sandbox/view/layer.hpp"

namespace gpu_runner {
namespace {

Result<Fd> prepare(const AgentSpec& spec, const VolumeSpec& volume, const User& user) {
  const fs::path folder = volume_folder(spec, volume);
  if (volume.source.empty()) TRY(provide_folder(folder, store_user(spec.sandbox), 0775));
  struct stat status{};
  if (::stat(folder.c_str(), &status) != 0) return fail_errno("cannot read {}", folder.string());
  // A job that wrote as root could leave a setuid program on the host.
  if (volume.read_only || status.st_uid == 0 || status.st_gid == 0) return Fd();
  return make_owner_mapping({status.st_uid, status.st_gid}, user);
}

Result<DetachedMount> take(const AgentSpec& spec, const VolumeSpec& volume, const Fd& mapping) {
  const fs::path folder = volume_folder(spec, volume);
  if (volume.read_only) return DetachedMount::of(folder, MountAccess::read_only);
  TRY_ASSIGN(auto mount, DetachedMount::of(folder, MountAccess::writable));
  // Where owners cannot be mapped, the folder's permissions decide.
  mount.map_owner(mapping);
  if (trust_level(spec.job) == "branch") return mount;
  TRY_ASSIGN(const Layer layer, Layer::over(mount, JobPaths::tree_of(spec.job_folder)));
  return layer.mount(Setuid::ignored);
}

Failure about(const VolumeSpec& volume, const Error& error) {
  return fail("cannot provide the volume '{}': {}", volume.name, error.message);
}

}  // namespace

fs::path volume_folder(const AgentSpec& spec, const VolumeSpec& volume) {
  if (!volume.source.empty()) return volume.source;
  return spec.state_folder / "volumes" / volume.name /
         (volume.shared ? "shared" : repository_key(spec.job));
}

Result<std::vector<Fd>> prepare_volumes(const AgentSpec& spec, const User& user) {
  std::vector<Fd> mappings;
  for (const auto& volume : spec.features.volumes) {
    auto mapping = prepare(spec, volume, user);
    if (!mapping) return about(volume, mapping.error());
    mappings.push_back(std::move(*mapping));
  }
  return mappings;
}

Result<std::vector<PendingMount>> take_volumes(const AgentSpec& spec,
                                               const std::vector<Fd>& owner_mappings) {
  std::vector<PendingMount> pending;
  for (const auto& volume : spec.features.volumes) {
    auto mount = take(spec, volume, owner_mappings[pending.size()]);
    if (!mount) return about(volume, mount.error());
    pending.push_back({std::move(*mount), volume.path});
  }
  return pending;
}

}  // namespace gpu_runner
