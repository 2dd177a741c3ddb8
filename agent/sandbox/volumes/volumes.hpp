// A pool's named volumes: folders that outlive a job, at paths of the operator's choice.
#pragma once

#include "agent/sandbox/mounts.hpp"

namespace gpu_runner {

// As the host sees it.
[[nodiscard]] fs::path volume_folder(const AgentSpec& spec, const VolumeSpec& volume);

// On the host: makes the runner's own folders, and what shows each writable one as the job's.
// The result has an entry for each volume, which is empty where owners stay as they are.
[[nodiscard]] Result<std::vector<Fd>> prepare_volumes(const AgentSpec& spec, const User& user);

// In the job's mount namespace, before anything is hidden.
[[nodiscard]] Result<std::vector<PendingMount>> take_volumes(const AgentSpec& spec,
                                                             const std::vector<Fd>& owner_mappings);

}  // namespace gpu_runner
