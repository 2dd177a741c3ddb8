// Turns GitHub's job message into a Job.
#pragma once

#include "protocol/github/job/steps.hpp"

namespace gpu_runner {

struct JobMessage {
  // Its origin still lacks the certificates and the URL of the action resolver.
  Job job;
  // By Step::key.
  std::map<std::string, StepTraits> traits;
  // GitHub issues no ID token before it has heard that the job is in progress.
  bool may_ask_for_id_token = false;
};

// The error is for the job's log, and quotes no value that could be a secret.
[[nodiscard]] Result<JobMessage> read_job_message(const Value& message);

}  // namespace gpu_runner
