#include "protocol/github/job/services.hpp"

#include "protocol/github/job/results_service.hpp"
#include "protocol/github/job/run_service.hpp"
#include "protocol/github/job/timeline_service.hpp"

namespace gpu_runner {

Result<JobServices> open_job_services(const GitHubCaller& caller, const JobAddress& address,
                                      PoolAccess pool, std::string runner_name) {
  const bool has_plan = !address.job_id.empty() && !address.plan_id.empty() &&
                        !address.endpoint.empty() && !address.token.empty();
  JobServices services;
  if (address.protocol == JobProtocol::pool && (has_plan || address.request_id != 0)) {
    JobAddress usable = address;
    // Without a plan, only the job request can be finished.
    if (!has_plan) usable.endpoint.clear();
    services = open_timeline_service(caller, usable, std::move(pool), std::move(runner_name));
  } else if (has_plan) {
    services.control = open_run_service(caller, address);
  } else {
    return fail("its message lacks the plan's id, the job's id, the job's endpoint or its token");
  }
  if (has_plan && !address.results_url.empty()) {
    services.sinks.push_back(open_results_service(caller, address));
  }
  return services;
}

Task<GitHubResult<GitHubReply>> call_once(const GitHubCaller& caller, HttpRequest request) {
  return caller.call(std::move(request), {.attempts = 1});
}

}  // namespace gpu_runner
