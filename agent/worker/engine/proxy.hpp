// The process in front of a job's engine. It passes every request on, and steps in only to share
// images and build caches, and to make what workflows ask of a container fit the job. It guards
// nothing: it has no more rights than the engine.
#pragma once

#include "agent/worker/engine/job_engine.hpp"

namespace gpu_runner::engine {

// Both return when `job` is readable, with an exit status.
int serve_clients(JobEngine& engine, const JobPaths& paths, const Fd& listener, const Fd& job);
int refuse_clients(const Fd& listener, const Fd& job, const Error& cause);

}  // namespace gpu_runner::engine
