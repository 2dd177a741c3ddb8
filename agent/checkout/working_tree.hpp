// Writes and cleans the files of a checkout.
#pragma once

#include <string>

#include "agent/git/library.hpp"
#include "support/process.hpp"

namespace gpu_runner {

// Like `git clean -ffdx`: removes all that is not in HEAD, other repositories too.
[[nodiscard]] Result<> remove_untracked(git_repository* repository);

// Like `git checkout --force`: makes the index and the tracked files those of `commit`. HEAD is
// left for the caller to move.
[[nodiscard]] Result<> write_working_tree(git_repository* repository, const std::string& commit,
                                          const StopCheck& should_stop);

}  // namespace gpu_runner
