// What the fetch loop and the tasks of one registration share.
#pragma once

#include <string>

#include "daemon/forge/gitea/pool_menu.hpp"
#include "daemon/forge/registration.hpp"
#include "daemon/node/node.hpp"
#include "protocol/gitea/client.hpp"

namespace gpu_runner {

struct GiteaConnection {
  Node& node;
  Registration registration;
  HttpClient http;
  GiteaClient client;
  PoolMenu menu;
};

// For Docket. Only the runner that fetched a task may report it, so a name would not do.
[[nodiscard]] inline std::string docket_owner(const Registration& registration) {
  return registration.url + " " + registration.credentials["uuid"].string();
}

}  // namespace gpu_runner
