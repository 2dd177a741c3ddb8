// The folder of a mirror, for those who hold its lock.
//
// It is a bare repository that is read while it is written. No object is ever dropped, and all
// refs are in the one file packed-refs, which is replaced after their objects have arrived. So a
// reader always sees a whole state, and a killed writer leaves no lock file behind.
#pragma once

#include <string>

#include "agent/git/refs.hpp"
#include "support/files.hpp"

namespace gpu_runner {

// Makes what is missing, and removes the temporary files of a killed writer. Returns an empty
// folder inside the entry for the caller's own.
[[nodiscard]] Result<TempFolder> prepare_mirror(const fs::path& entry);

// Without any that is damaged: the server knows them all.
[[nodiscard]] git::Refs stored_refs(const fs::path& entry);

// `default_branch` is a full name, or empty.
[[nodiscard]] Result<> publish_refs(const fs::path& entry, const git::Refs& refs,
                                    const std::string& default_branch);

// Copies the objects and the shallow boundary of a repository on this machine. Those of an earlier
// repository at its path go.
[[nodiscard]] Result<> import_objects(git_repository* source, const fs::path& entry,
                                      const fs::path& scratch);

}  // namespace gpu_runner
