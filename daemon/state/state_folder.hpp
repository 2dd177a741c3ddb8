// The folder that holds everything stored. docs/architecture.md lists its content.
#pragma once

#include <optional>

#include "support/files.hpp"

namespace gpu_runner {

// Creates the folder if it is missing, and refuses one that a newer release has written.
[[nodiscard]] Result<> open_state_folder(const fs::path& folder);

// Creates nothing, and passes a folder that is missing or that this user cannot read.
[[nodiscard]] Result<> refuse_newer_state_folder(const fs::path& folder);

// The lock that allows one daemon. Nothing while another process holds it.
[[nodiscard]] Result<std::optional<Fd>> try_lock_as_daemon(const fs::path& folder);

}  // namespace gpu_runner
