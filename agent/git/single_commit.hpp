// One commit of a remote repository, without its history. This takes the git program, because
// libgit2 1.5 cannot fetch to a depth.
#pragma once

#include <string>

#include "agent/git/access.hpp"
#include "support/process.hpp"

namespace gpu_runner::git {

struct RemoteCommit {
  std::string commit;
  // What to ask the server for: the commit, or the annotated tag that leads to it.
  std::string wanted;
};

// Always asks the server, which proves access. `ref` is a whole commit id, a full name, a tag or a
// branch, in that order.
[[nodiscard]] Result<RemoteCommit> resolve_remote_ref(const RemoteAccess& access,
                                                      const std::string& ref);

// Makes the empty `folder` a bare repository that holds the commit.
[[nodiscard]] Result<> fetch_single_commit(const RemoteAccess& access, const RemoteCommit& commit,
                                           const fs::path& folder);

// git in such a folder, with no configuration from the machine or the user.
[[nodiscard]] Command git_command(const fs::path& folder, std::vector<std::string> arguments);

// Gives git a setting in its environment, which other users cannot read as they can a command line.
void add_setting(Environment& environment, const std::string& key, const std::string& value);

}  // namespace gpu_runner::git
