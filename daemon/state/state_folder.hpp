// The folder that holds everything stored. docs/architecture.md lists its content.
#pragma once

#include <optional>

#include "protocol/value/value.hpp"
#include "support/files.hpp"

namespace gpu_runner {

// Adds "format", writes aside with mode 0600 and renames. It does not sync, because it is on the
// way of every job: the file is safe from the death of a process, not from a loss of power.
[[nodiscard]] Result<> store_document(const fs::path& file, int format, Object document);

// A format above `newest` is an error of the kind bad_input.
[[nodiscard]] Result<Value> load_document(const fs::path& file, int newest);

// Fails if `file` is a JSON document whose "format" is above `newest`. One that is missing or
// damaged may be replaced.
[[nodiscard]] Result<> refuse_if_newer(const fs::path& file, int newest);

// Creates the folder if it is missing, and refuses one that a newer release has written.
[[nodiscard]] Result<> open_state_folder(const fs::path& folder);

// Creates nothing, and passes a folder that is missing or that this user cannot read.
[[nodiscard]] Result<> refuse_newer_state_folder(const fs::path& folder);

// The lock that allows one daemon. Nothing while another process holds it.
[[nodiscard]] Result<std::optional<Fd>> try_lock_as_daemon(const fs::path& folder);

}  // namespace gpu_runner
