// Mounts the job's folders so that a container's user owns what the job's user owns.
#pragma once

#include "agent/supervisor/engine/host_side.hpp"

namespace gpu_runner::engine {

// For root's process of a RootRequest::view. The request is the user's two numbers.
void serve_view_request(const HostSide& host, const Fd& line);

}  // namespace gpu_runner::engine
