// The process in front of a job's engine. It passes every request on, and steps in only to share
// images and build caches, and to make what workflows ask of a container fit the job. It guards
// nothing: it has no more rights than the engine.
#pragma once

#include <optional>

#include "agent/contract/entry_points.hpp"
#include "agent/contract/paths.hpp"
#include "agent/contract/spec.hpp"

namespace gpu_runner::engine {

// Both return when `job` is readable, with an exit status.
// Without `own`, the clients get the host's engine.
int serve_engine(const HostSpec& spec, const JobPaths& paths, const ServiceAddresses& addresses,
                 std::optional<OwnEngine> own, const Fd& listener, const Fd& job);
int refuse_clients(const Fd& listener, const Fd& job, const Error& cause);

}  // namespace gpu_runner::engine
