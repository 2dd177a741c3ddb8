// Keeps the jobs of a runner without root apart, as far as a user namespace can: each has its own
// network, process ids, /tmp and /dev/shm. That prevents accidents, and is no protection.
#pragma once

#include "agent/contract/paths.hpp"

namespace gpu_runner {

// Why this user cannot do so, if it cannot. It forks.
[[nodiscard]] Result<> check_unprivileged_support();

// For a process without threads. It keeps its ids, and may then make the other namespaces.
[[nodiscard]] Result<> enter_user_namespace();

// The rest is for the job's first process, in its new namespaces.
[[nodiscard]] Result<> separate_files(const HostSpec& spec, const JobPaths& paths);
[[nodiscard]] Result<> cover_with_own_file(const HostSpec& spec, const fs::path& file,
                                           std::string_view content);

}  // namespace gpu_runner
