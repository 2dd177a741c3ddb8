// Gitea and Forgejo as a source of jobs.
#pragma once

#include <memory>
#include <string>

#include "config/settings.hpp"
#include "daemon/forge/registration.hpp"
#include "daemon/forge/source.hpp"
#include "protocol/http/client.hpp"

namespace gpu_runner {

struct GiteaEnrolment {
  // The registration token.
  std::string token;
  // For GiteaQueue::find(). The first is empty for a node that does not read the queue.
  std::string queue_token;
  std::string page;
};

// Makes a runner on the forge, and gives the registration's credentials.
Task<Result<Object>> register_with_gitea(HttpClient http, Registration registration,
                                         GiteaEnrolment enrolment);

// Whether the registration's token for the queue still works.
Task<Result<>> check_gitea_queue(Registration registration);

// Removes what is kept of the tasks that the forge has not had the end of, with their secrets.
[[nodiscard]] Result<> forget_gitea_tasks(const fs::path& state_folder,
                                          const Registration& registration);

[[nodiscard]] Result<std::unique_ptr<Source>> open_gitea_source(const Executor& executor,
                                                                JobQueue& queue,
                                                                const Settings& settings,
                                                                const fs::path& state_folder,
                                                                Registration registration);

}  // namespace gpu_runner
