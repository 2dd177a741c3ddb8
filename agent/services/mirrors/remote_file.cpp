#include "agent/services/mirrors/remote_file.hpp"

#include "agent/git/library.hpp"
#include "agent/git/single_commit.hpp"

namespace gpu_runner {

Result<RemoteFile> read_remote_file(const RemoteFileRequest& request) {
  const git::RemoteAccess access{request.url, request.token, request.ca_pem};
  TRY_ASSIGN(const git::RemoteCommit found, git::resolve_remote_ref(access, request.ref));
  TRY_ASSIGN(const TempFolder folder, TempFolder::make());
  TRY(git::fetch_single_commit(access, found, folder.path()));
  TRY_ASSIGN(const git::Repository repository, git::open_repository(folder.path()));
  auto text = git::read_blob(repository, found.commit, request.path);
  if (!text) return fail("{}@{}: {}", request.url, request.ref, text.error().message);
  return RemoteFile{.text = std::move(*text), .commit = found.commit};
}

}  // namespace gpu_runner
