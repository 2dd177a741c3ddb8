// The repository that `run` and `plan` are started in. Nothing here writes to it or runs a program
// that it names, so root may look at any user's repository.
#pragma once

#include <string>

#include "support/files.hpp"

namespace gpu_runner {

struct LocalRepository {
  // The top of the working tree, without links. This is Origin::local_repository.
  fs::path root;
  std::string commit;
  // "refs/heads/B"; for a detached HEAD "refs/tags/T" if a tag points there, else empty.
  std::string ref;
  // The short name of the branch that origin's HEAD names, else of the current one, else empty.
  std::string default_branch;
  // From the URL of the remote "origin", as "https://host" and "owner/name". Both are empty if it
  // names no server.
  std::string server_url;
  std::string name;
  // Of the commit.
  std::string author_name;
  std::string author_email;
  std::string message;
};

// Looks in `folder` and above it. No repository, or one without a commit, is bad input.
[[nodiscard]] Result<LocalRepository> find_local_repository(const fs::path& folder);

// Counts staged, unstaged and untracked files, but not ignored ones. It looks at every file of a
// clean tree, so its time grows with the tree.
[[nodiscard]] Result<bool> has_uncommitted_changes(const LocalRepository& repository);

// Makes a child of HEAD that holds the working tree as it is, without ignored files, and returns
// its id (HEAD's own if nothing changed). The commit exists only in `mirror_entry`: the existing
// folder entry_paths(state, mirror, root), whose lock the caller holds.
[[nodiscard]] Result<std::string> snapshot_working_tree(const LocalRepository& repository,
                                                        const fs::path& mirror_entry);

}  // namespace gpu_runner
