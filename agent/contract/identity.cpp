#include "agent/contract/identity.hpp"

#include <sys/stat.h>

#include "support/crypto.hpp"

namespace gpu_runner {

std::string name_by_url(const Job& job, const std::string& name) {
  return name.substr(0, name.rfind('-') + 1) + sha256_hex(job.origin.repository_url).substr(0, 32);
}

std::optional<fs::path> find_folder_by_url(const Job& job, const fs::path& folder) {
  // That of a job whose repository could not be identified is not the lasting folder.
  if (job.origin.local_repository.empty() &&
      job.contexts["github"]["repository_id"].integer() <= 0) {
    return std::nullopt;
  }
  fs::path earlier = folder.parent_path() / name_by_url(job, folder.filename());
  struct stat status{};
  if (::lstat(earlier.c_str(), &status) != 0 || !S_ISDIR(status.st_mode)) return std::nullopt;
  if (Timestamp(std::chrono::seconds(status.st_ctime)) < repository_creation(job)) {
    return std::nullopt;
  }
  return earlier;
}

}  // namespace gpu_runner
