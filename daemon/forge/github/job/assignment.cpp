#include "daemon/forge/github/job/assignment.hpp"

#include "daemon/loop/log.hpp"

namespace gpu_runner {
namespace {

Result<Assignment> read_assignment(const Value& stored) {
  TRY_ASSIGN(StoredRunner runner, decode_runner(stored["runner"]));
  return Assignment{.message = stored["message"],
                    .envelope_type = stored["envelope_type"].string(),
                    .offer = stored["offer"],
                    .taken = Timestamp(Milliseconds(stored["taken"].integer())),
                    .runner = std::move(runner),
                    .other_pool = stored["other_pool"].string()};
}

}  // namespace

JobAddress Assignment::address() const {
  JobAddress found = read_job_address(message, envelope_type);
  if (found.protocol != JobProtocol::run_service) return found;
  if (found.endpoint.empty()) found.endpoint = offer["run_service_url"].string();
  if (found.job_id.empty()) found.job_id = offer["runner_request_id"].string();
  if (found.billing_owner_id.empty()) found.billing_owner_id = offer["billing_owner_id"].string();
  return found;
}

std::string pending_job_owner(const Registration& registration) {
  return registration.url + "\n" + registration.name;
}

Result<PendingJob> store_assignment(const fs::path& state_folder, std::string_view owner,
                                    const Assignment& assignment) {
  const auto taken = std::chrono::floor<Milliseconds>(assignment.taken.time_since_epoch());
  return PendingJob::create(state_folder, owner,
                            Object{{"message", assignment.message},
                                   {"envelope_type", assignment.envelope_type},
                                   {"offer", assignment.offer},
                                   {"taken", taken.count()},
                                   {"runner", encode_runner(assignment.runner)},
                                   {"other_pool", assignment.other_pool}});
}

std::vector<LeftJob> list_left_jobs(const fs::path& state_folder, std::string_view owner) {
  std::vector<LeftJob> jobs;
  for (PendingJob& pending : PendingJob::list(state_folder, owner)) {
    if (auto assignment = read_assignment(pending.content())) {
      jobs.push_back({std::move(*assignment), std::move(pending)});
    } else {
      log_error("a job cannot be reported: its docket {} is damaged ({}); run the job again",
                pending.folder().string(), assignment.error().message);
    }
  }
  return jobs;
}

}  // namespace gpu_runner
