// fill_archive() of fill.hpp.
#include <fcntl.h>

#include "agent/common/mirrors/entry.hpp"
#include "agent/services/mirrors/archive_cache.hpp"
#include "agent/services/mirrors/unpack.hpp"
#include "protocol/github/job/action_archive.hpp"

namespace gpu_runner {
namespace {

// The entry is named after the request's URL, so the action that is resolved must be that one.
Result<ActionReference> action_of(const FillTask& task) {
  const StoreRequest& request = task.request;
  const std::string prefix = task.resolver.server + "/";
  if (task.resolver.kind == ActionResolver::Kind::none || !request.url.starts_with(prefix)) {
    return fail("the job's forge does not resolve the actions of this server");
  }
  return ActionReference{
      .repository = request.url.substr(prefix.size()), .path = request.path, .ref = request.ref};
}

Result<> store_archive(const FillTask& task, const ActionArchive& archive) {
  TRY_ASSIGN(const TempFolder scratch, make_scratch_folder(task.entry));
  const fs::path download = scratch.path() / "archive";
  const fs::path files = scratch.path() / "files";
  TRY(download_action_archive(task.resolver, archive, task.ca_pem, download));
  TRY(make_folders(files));
  TRY_ASSIGN(const Fd input, open_file(download, O_RDONLY));
  const auto unpacked = unpack_archive(input.get(), files);
  if (!unpacked) return fail("cannot unpack its archive: {}", unpacked.error().message);
  return publish_folder(files, task.entry / archive.commit);
}

}  // namespace

Result<Value> fill_archive(const FillTask& task) {
  TRY_ASSIGN(const ActionReference action, action_of(task));
  TRY_ASSIGN(const ActionArchive archive, resolve_action(task.resolver, action, task.ca_pem));
  if (!is_folder(task.entry / archive.commit) && !store_from_archive_cache(task, archive.commit)) {
    TRY(store_archive(task, archive));
  }
  return Object{{"commit", archive.commit}};
}

}  // namespace gpu_runner
