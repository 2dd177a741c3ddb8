// What the fetch loop and the tasks of one registration share.
#pragma once

#include "daemon/node/node.hpp"
#include "daemon/sources/gitea/pool_menu.hpp"
#include "daemon/sources/registration.hpp"
#include "protocol/gitea/client.hpp"

namespace gpu_runner {

struct GiteaConnection {
  Node& node;
  Registration registration;
  HttpClient http;
  GiteaClient client;
  PoolMenu menu;
};

}  // namespace gpu_runner
