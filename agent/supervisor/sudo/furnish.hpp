// What the view of a job with sudo has beyond the host's files: its accounts, the rule that allows
// sudo, and programs that stand in for those that tune the host.
#pragma once

#include "agent/supervisor/ids/job_ids.hpp"

namespace gpu_runner {

// Inside the view: writes a file that belongs to the job's root.
[[nodiscard]] Result<> put_in_view(const IdRange& range, const fs::path& file,
                                   std::string_view content, mode_t mode = 0644);

// Inside the view, once /etc/passwd and /etc/group name the job's user.
[[nodiscard]] Result<> furnish_view(const IdRange& range);

// For a job without sudo: a `sudo` that names the setting.
[[nodiscard]] Result<> explain_sudo();

constexpr std::string_view sudo_program = "/usr/bin/sudo";
// Where the explanation lies on a host that has no sudo to replace.
constexpr std::string_view sudo_refusal_folder = "/home/.gpu-runner/no-sudo";

}  // namespace gpu_runner
