// What root knows of one job's engine, for each of the processes that it forks for it.
#pragma once

#include "agent/common/system/mounts.hpp"
#include "agent/contract/entry_points.hpp"
#include "agent/contract/paths.hpp"

namespace gpu_runner::engine {

struct HostSide {
  const EntryPoints& entry;
  const HostSpec& spec;
  const JobPaths& paths;
  const ServiceAddresses& addresses;
  const User& user;
  // The job's first process.
  const Fd& job;
  Program program;
  // The host's path of the engine's Instance::Options::folder, in the job's tree. The job can
  // change all that is in it.
  fs::path folder;
  // The first of the job's range of ids.
  uid_t first_id = 0;
  // For map_owner(): shows files of the store's range of ids as the engine's. `folder` is mounted
  // with it too, so its files have the store's ids on the disk. Empty where the kernel or the file
  // system cannot build containers on such mounts; then nothing is shared or kept.
  Fd store_mapping;
  // Why it is empty.
  std::string no_mapping_cause;
  // The mount namespace that the engine's is a copy of, and engine_place there.
  Fd mounts;
  Fd place;

  // Attaches `mount` below engine_place, where the job cannot change its flags.
  [[nodiscard]] Result<> show(const DetachedMount& mount, const fs::path& relative) const;
  // The descriptors that a request's process keeps.
  [[nodiscard]] std::vector<int> descriptors() const;
};

}  // namespace gpu_runner::engine
