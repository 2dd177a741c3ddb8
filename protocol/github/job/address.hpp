// What a job message says about where the job is reported and completed.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "protocol/value/value.hpp"

namespace gpu_runner {

enum class JobProtocol {
  run_service,  // github.com and ghe.com: the run and results services
  pool,         // Enterprise Server: job requests and timelines
};

// Whatever the message lacks is empty or zero.
struct JobAddress {
  JobProtocol protocol = JobProtocol::run_service;
  std::string job_id;
  std::string plan_id;
  // The job endpoint and the job token.
  std::string endpoint;
  std::string token;
  std::string billing_owner_id;
  std::string results_url;
  std::string feed_url;
  std::string launch_url;

  // JobProtocol::pool
  std::int64_t request_id = 0;
  std::int64_t plan_version = 0;
  std::string plan_type;
  std::string scope_id;
  std::string timeline_id;
  std::string orchestration_id;
  // jobDisplayName and jobName.
  std::string name;
  std::string reference_name;
  std::string environment_name;
};

// Never fails, so that a malformed job can still be completed. `envelope_type` counts where the
// message has no messageType.
[[nodiscard]] JobAddress read_job_address(const Value& message, std::string_view envelope_type);

// The message's SystemVssConnection; null if there is none.
[[nodiscard]] Value find_system_endpoint(const Value& message);

}  // namespace gpu_runner
