// A job's request in an Enterprise Server pool, which holds its lease. It takes the runner's token.
#pragma once

#include "protocol/github/job/services.hpp"
#include "protocol/github/routes.hpp"

namespace gpu_runner {

class JobRequest {
 public:
  JobRequest(GitHubCaller caller, const JobAddress& address, PoolAccess pool);

  // As JobControl::renew().
  Task<GitHubResult<std::optional<Timestamp>>> renew();
  Task<GitHubResult<>> finish(Outcome result);

 private:
  Task<GitHubResult<GitHubReply>> update(Object changes);
  Task<GitHubResult<GitHubReply>> update_with(const std::string& token, const Object& changes);

  GitHubCaller caller_;
  std::int64_t id_;
  std::string orchestration_id_;
  PoolAccess pool_;
  // Empty until it has been discovered.
  std::string url_;
};

}  // namespace gpu_runner
