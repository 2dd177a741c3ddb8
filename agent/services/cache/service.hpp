// The process that answers one job's cache and artifact clients.
#pragma once

#include "agent/contract/spec.hpp"
#include "support/fd.hpp"

namespace gpu_runner::actions_cache {

// As SideService::serve. It gives up root before it reads a request.
[[nodiscard]] int serve(const HostSpec& spec, int port, const Fd& listener, const Fd& job);

}  // namespace gpu_runner::actions_cache
