// The process that answers one job's cache and artifact clients.
#pragma once

#include <string>

#include "agent/cache/web/forward.hpp"
#include "agent/contract/spec.hpp"

namespace gpu_runner::actions_cache {

struct Duties {
  // "http://127.0.0.1:PORT", as the job reaches it.
  std::string address;
  std::string token;
  bool keeps_caches = false;
  bool keeps_artifacts = false;
  // Gets what the service does not answer itself.
  Forge forge;
};

// As SideService::serve. It gives up root before it reads a request.
[[nodiscard]] int serve(const AgentSpec& spec, const Duties& duties, const Fd& listener,
                        const Fd& job);

}  // namespace gpu_runner::actions_cache
