// Writes and cleans the files of a checkout.
#pragma once

#include <string>

#include "agent/git/library.hpp"
#include "support/process.hpp"

namespace gpu_runner {

// Like `git clean -ffdx`: removes all that is not in HEAD, other repositories too.
[[nodiscard]] Result<> remove_untracked(git_repository* repository);

// Whether the commit's attributes ask for a conversion that libgit2 lacks.
[[nodiscard]] Result<bool> only_git_can_write(git_repository* repository,
                                              const std::string& commit);

// Like `git checkout --force`: makes the index and the tracked files those of `commit`. HEAD is
// left for the caller to move.
[[nodiscard]] Result<> write_working_tree(git_repository* repository, const std::string& commit,
                                          const StopCheck& should_stop);

}  // namespace gpu_runner
