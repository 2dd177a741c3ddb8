// Hides the host's services and secrets from a job, and adds the pool's files to what it sees.
// All of it is for the job's mount namespace, before the job runs.
#pragma once

#include <array>

#include "agent/contract/spec.hpp"
#include "support/error.hpp"

namespace gpu_runner {

// The libraries of NVIDIA's driver container, two sockets of the driver, and the PCI topology that
// some clouds' virtual machines provide for NCCL.
inline constexpr std::array driver_folders{"/run/nvidia/driver", "/run/nvidia-persistenced",
                                           "/run/nvidia-fabricmanager", "/run/nvidia-topologyd"};

// Covers /root, and /run with its sockets and locks, but for what name lookup and GPU drivers need.
[[nodiscard]] Result<> hide_host_services();

// Empties the hidden files and shows the pool's, read-only. The host gets no file or folder.
[[nodiscard]] Result<> arrange_files(const Confinement& confinement);

}  // namespace gpu_runner
