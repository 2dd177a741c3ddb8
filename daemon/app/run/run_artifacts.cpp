#include "daemon/app/run/run_artifacts.hpp"

#include "agent/cache/artifacts/folder.hpp"
#include "support/files.hpp"

namespace gpu_runner {

Result<ArtifactsInUse> ArtifactsInUse::of(const fs::path& stored) {
  TRY_ASSIGN(Fd lock, use_folder(stored));
  return ArtifactsInUse(stored, std::move(lock));
}

// Most runs have no artifacts, and then no eviction would remove the lock's file.
ArtifactsInUse::~ArtifactsInUse() {
  std::error_code ignored;
  if (lock_) fs::remove(use_file(stored_), ignored);
}

Result<fs::path> deliver_artifacts(const fs::path& stored, const fs::path& wanted) {
  if (!is_folder(stored)) return fs::path();
  const auto artifacts = actions_cache::ArtifactFolder(stored).list();
  if (artifacts.empty()) {
    TRY(remove_tree(stored));
    return fs::path();
  }
  if (wanted.empty()) return stored;
  // No job could write there: the service did, and it makes only files and folders.
  constexpr auto options = fs::copy_options::recursive | fs::copy_options::overwrite_existing |
                           fs::copy_options::skip_symlinks;
  std::error_code error;
  fs::create_directories(wanted, error);
  for (const auto& artifact : artifacts) {
    if (error) break;
    fs::copy(stored / artifact.file_name(), wanted / artifact.file_name(), options, error);
  }
  if (!error) return fs::absolute(wanted, error).lexically_normal();
  return fail("cannot copy the artifacts to {}: {}; they are in {}", wanted.string(),
              error.message(), stored.string());
}

}  // namespace gpu_runner
