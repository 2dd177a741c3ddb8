#include "agent/services/mirrors/archive_cache.hpp"

#include <fcntl.h>

#include "agent/common/mirrors/entry.hpp"
#include "agent/services/mirrors/unpack.hpp"
#include "support/text.hpp"

namespace gpu_runner {
namespace {

Result<> store(const fs::path& archive, const fs::path& entry, const std::string& commit) {
  TRY_ASSIGN(const Fd input, open_file(archive, O_RDONLY));
  TRY_ASSIGN(const TempFolder scratch, make_scratch_folder(entry));
  const fs::path files = scratch.path() / "files";
  TRY(make_folders(files));
  TRY(unpack_archive(input.get(), files));
  return publish_folder(files, entry / commit);
}

}  // namespace

bool store_from_archive_cache(const FillTask& task, const std::string& commit) {
  const fs::path cache = environment_variable("ACTIONS_RUNNER_ACTION_ARCHIVE_CACHE");
  const auto parts = split(task.request.url, '/');
  if (cache.empty() || parts.size() < 2) return false;
  const fs::path archive =
      cache / fmt::format("{}_{}", parts[parts.size() - 2], parts.back()) / (commit + ".tar.gz");
  if (!path_exists(archive)) return false;
  if (is_folder(task.entry / commit)) return true;
  const auto stored = store(archive, task.entry, commit);
  if (!stored && task.progress) {
    task.progress(fmt::format("Downloading the action, because {} cannot be used: {}",
                              archive.string(), stored.error().message));
  }
  return stored.has_value();
}

}  // namespace gpu_runner
