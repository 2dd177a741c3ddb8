#include "agent/checkout/warm_tree.hpp"

#include <cstdio>

#include "agent/store/tree/index_file.hpp"

namespace gpu_runner {
namespace {

std::int64_t count_files(const warm::Entry& entry) {
  std::int64_t count = entry.is_folder() ? 0 : 1;
  for (const warm::Entry& child : entry.children) {
    count += count_files(child);
  }
  return count;
}

// One by one, because the folder itself must stay: a container or a process may be in it. Gives
// the number of files.
Result<std::int64_t> move_in(const fs::path& parcel, const CheckoutSettings& settings) {
  TRY_ASSIGN(warm::Manifest manifest, warm::read_manifest(parcel / "manifest"));
  for (warm::Entry& entry : manifest.top.children) {
    const fs::path target = settings.folder / entry.name;
    struct stat status{};
    if (::rename((parcel / "files" / entry.name).c_str(), target.c_str()) != 0 ||
        ::lstat(target.c_str(), &status) != 0) {
      return fail_errno("cannot move in '{}'", entry.name);
    }
    // The move has changed its ctime.
    entry.stamp = warm::Stamp::of(status);
    manifest.owner = {status.st_uid, status.st_gid};
  }
  TRY(write_file(settings.git_folder / "index", warm::encode_index(manifest)));
  return count_files(manifest.top);
}

}  // namespace

Result<> take_warm_tree(const CheckoutTask& task, const CheckoutSettings& settings,
                        const std::string& commit) {
  const StoreRequest request{.kind = StoreRequest::Kind::tree,
                             .url = settings.source,
                             .commit = commit,
                             .path = settings.folder};
  TRY_ASSIGN(const StoreItem parcel, task.store.fetch(request, task.log, task.should_stop));
  const auto moved = move_in(parcel.folder, settings);
  TRY(remove_tree(parcel.folder));
  TRY(moved);
  const std::int64_t written = parcel.details["written"].integer();
  task.log(fmt::format("Warm tree of {}: {} kept, {} file(s) written", settings.source,
                       *moved - written, written));
  return {};
}

}  // namespace gpu_runner
