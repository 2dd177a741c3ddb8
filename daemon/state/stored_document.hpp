// The JSON files that each job writes in the state folder, with their format version.
#pragma once

#include "protocol/value/value.hpp"
#include "support/files.hpp"

namespace gpu_runner {

// Adds "format", writes aside with mode 0600 and renames. It does not sync, because it is on the
// way of every job: the file is safe from the death of a process, not from a loss of power.
[[nodiscard]] Result<> store_document(const fs::path& file, int format, Object document);

// A format above `newest` is an error of the kind bad_input.
[[nodiscard]] Result<Value> load_document(const fs::path& file, int newest);

}  // namespace gpu_runner
