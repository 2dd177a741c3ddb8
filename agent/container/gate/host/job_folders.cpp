#include "agent/container/gate/host/job_folders.hpp"

#include <algorithm>

namespace gpu_runner::gate {

const JobPaths::Mapping* mapping_of(const JobView& job, const fs::path& path) {
  const JobPaths::Mapping* best = nullptr;
  for (const auto& mapping : job.paths.mappings()) {
    if (!is_within(path, mapping.job)) continue;
    if (best == nullptr || is_within(mapping.job, best->job)) best = &mapping;
  }
  return best;
}

const VolumeSpec* volume_of(const JobView& job, const fs::path& path) {
  const VolumeSpec* best = nullptr;
  for (const auto& volume : job.spec.features.volumes) {
    if (!is_within(path, volume.path)) continue;
    if (best == nullptr || is_within(volume.path, best->path)) best = &volume;
  }
  return best;
}

bool is_own(const JobView& job, const fs::path& path) {
  return mapping_of(job, path) != nullptr || volume_of(job, path) != nullptr ||
         (job.spec.sandbox.enabled && is_within(path, "/dev/shm"));
}

bool is_lent(const JobView& job, const fs::path& path) {
  const auto holds = [&](const fs::path& folder) { return is_within(path, folder); };
  return holds(job.spec.sandbox.enabled ? sandbox_provided : job.spec.state_folder / "store") ||
         std::ranges::any_of(job.spec.sandbox.exposed, holds);
}

std::vector<fs::path> mounts_below(const JobView& job, const fs::path& folder) {
  std::vector<fs::path> all;
  for (const auto& mapping : job.paths.mappings()) {
    all.push_back(mapping.job);
  }
  for (const auto& volume : job.spec.features.volumes) {
    all.emplace_back(volume.path);
  }
  for (const auto& file : job.spec.sandbox.confinement.files) {
    all.emplace_back(file.first);
  }
  std::erase_if(all,
                [&](const fs::path& each) { return each == folder || !is_within(each, folder); });
  return all;
}

}  // namespace gpu_runner::gate
