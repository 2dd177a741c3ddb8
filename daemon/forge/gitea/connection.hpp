// What the fetch loop and the tasks of one registration share.
#pragma once

#include <string>

#include "config/settings.hpp"
#include "daemon/forge/gitea/pool_menu.hpp"
#include "daemon/forge/registration.hpp"
#include "daemon/queue/queue.hpp"
#include "protocol/gitea/client.hpp"

namespace gpu_runner {

struct GiteaConnection {
  JobQueue& queue;
  Registration registration;
  HttpClient http;
  GiteaClient client;
  PoolOffers offers;
  GiteaSettings settings;
  fs::path state_folder;
  // The setting actions.url.
  std::string actions_url;
  // Who fetches called workflows.
  uid_t fetching_user = 0;
  // Notified with the queue, and when a task has started or been reported.
  Notifier changed;
};

// For PendingJob. Only the runner that fetched a task may report it, so a name would not do.
[[nodiscard]] inline std::string pending_job_owner(const Registration& registration) {
  return registration.url + " " + registration.credentials["uuid"].string();
}

}  // namespace gpu_runner
