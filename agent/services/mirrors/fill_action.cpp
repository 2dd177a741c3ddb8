// fill_action() of fill.hpp.
#include <fcntl.h>

#include "agent/common/mirrors/entry.hpp"
#include "agent/git/program.hpp"
#include "agent/git/single_commit.hpp"
#include "agent/services/mirrors/archive_cache.hpp"
#include "agent/services/mirrors/unpack.hpp"
#include "support/text.hpp"

namespace gpu_runner {
namespace {

// Through `git archive`, so that the files are those of a forge's tarball, with export-ignore and
// export-subst applied. The pipe keeps an oversized tree off the disk.
Result<> unpack_commit(const fs::path& repository, const std::string& commit,
                       const fs::path& folder) {
  const fs::path complaints = repository / "complaints";
  TRY_ASSIGN(const Fd errors, open_file(complaints, O_WRONLY | O_CREAT));
  TRY_ASSIGN(Pipe tar, make_pipe());
  const Command command =
      git::git_command(repository, {"archive", "--format=tar", "--prefix=action/", commit});
  TRY_ASSIGN(Process git, Process::start(command, {-1, tar.write.get(), errors.get()}));
  tar.write.reset();
  TRY(unpack_archive(tar.read.get(), folder));
  // Padding may follow the last entry.
  TRY(read_all(tar.read.get(), mib));
  if (git.wait() == 0) return {};
  return fail("git archive failed: {}", trim(read_file(complaints).value_or("")));
}

Result<> store_commit(const git::RemoteAccess& access, const git::RemoteCommit& found,
                      const fs::path& entry) {
  TRY_ASSIGN(const TempFolder scratch, make_scratch_folder(entry));
  const fs::path repository = scratch.path() / "repository";
  const fs::path files = scratch.path() / "files";
  TRY(make_folders(files));
  TRY(git::fetch_single_commit(access, found, repository));
  if (is_folder(entry / found.commit)) return {};
  const auto unpacked = unpack_commit(repository, found.commit, files);
  if (!unpacked) {
    return fail("cannot unpack {}@{}: {}", access.url, found.commit, unpacked.error().message);
  }
  return publish_folder(files, entry / found.commit);
}

}  // namespace

Result<Value> fill_action(const FillTask& task) {
  const StoreRequest& request = task.request;
  const git::RemoteAccess access{request.url, request.token, task.ca_pem, task.progress};
  const std::string& ref = request.commit.empty() ? request.ref : request.commit;
  TRY_ASSIGN(const git::RemoteCommit found, git::resolve_remote_ref(access, ref));
  // What is stored may be of a deleted repository at this address, so the server must have it
  // still.
  const bool is_stored = found.is_advertised && is_folder(task.entry / found.commit);
  if (!is_stored && !store_from_archive_cache(task, found.commit)) {
    TRY(store_commit(access, found, task.entry));
  }
  return Object{{"commit", found.commit}};
}

}  // namespace gpu_runner
