// Reads one file of a remote repository, such as a reusable workflow, and stores nothing.
#pragma once

#include <sys/types.h>

#include <string>
#include <string_view>

#include "support/error.hpp"

namespace gpu_runner {

struct RemoteFileRequest {
  // SERVER/OWNER/NAME, over http or https.
  std::string url;
  // A tag, a branch, a full ref name or a whole commit id.
  std::string ref;
  // From the root of the repository.
  std::string path;
  // Empty for a public repository.
  std::string token;
  std::string ca_pem;
};

struct RemoteFile {
  std::string text;
  // What `ref` stood for.
  std::string commit;
};

// Blocks. May be called on several threads at once.
[[nodiscard]] Result<RemoteFile> read_remote_file(const RemoteFileRequest& request);

// The same as `user`, so that root runs no git against a server that a workflow has chosen. Unless
// that is this process's user, it starts this program with the argument `remote_file_command`.
[[nodiscard]] Result<RemoteFile> read_remote_file_as(uid_t user, const RemoteFileRequest& request);

constexpr std::string_view remote_file_command = "agent-read-file";
[[nodiscard]] int remote_file_main();

}  // namespace gpu_runner
