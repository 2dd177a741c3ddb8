// Which of a job's caches and artifacts the node serves, and whose it reads and writes. All of it
// follows from the job, and none from its requests.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "config/settings.hpp"
#include "protocol/job/job.hpp"
#include "support/files.hpp"

namespace gpu_runner::actions_cache {

// In Job::flags, for a job of `run --dirty`.
constexpr std::string_view dirty_flag = "gpu_runner.dirty";
// In Job::action_variables.
constexpr const char* token_variable = "ACTIONS_RUNTIME_TOKEN";

struct CachePlan {
  // The bucket's credentials stay in their file until the service starts.
  CacheSettings settings;
  bool forge_has_caches = true;
  bool keeps_caches = false;
  bool keeps_artifacts = false;
  // In the order of a search. The job writes to the first alone.
  std::vector<std::string> scopes;
  // ACTIONS_CACHE_MODE.
  std::string mode;
  // Names the repository's folder, on the node and in a bucket.
  std::string folder_name;
  fs::path artifacts;
  // Gets what the service does not answer itself. Empty where there is no forge.
  std::string results_url;
  // As in ForgeTraits.
  bool refuses_newer_artifacts = false;

  // Otherwise the forge is left to do everything.
  [[nodiscard]] bool needs_service() const { return keeps_caches || !forge_has_caches; }
};

[[nodiscard]] CachePlan plan_cache(const Job& job, const CacheSettings& settings,
                                   const fs::path& state_folder);

// The job with a token for the service, if its source has given it none.
[[nodiscard]] Job with_cache_token(Job job);

// For a job of `run`, or what all of its jobs start from.
[[nodiscard]] fs::path artifact_folder(const fs::path& state_folder, const Job& job);

struct S3Credentials {
  std::string key_id;
  std::string secret;
  // Empty unless they are temporary.
  std::string session_token;
};

// Lines of NAME=VALUE, with the names of AWS's variables in any letter case. Refuses a file that
// jobs could read too.
[[nodiscard]] Result<S3Credentials> read_s3_credentials(const fs::path& file);

}  // namespace gpu_runner::actions_cache
