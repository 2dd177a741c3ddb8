// The first process of a job. It reaps orphans, passes the supervisor's signals to the worker, and
// ends every other process when the worker ends or the supervisor goes.
#pragma once

#include <functional>

#include "agent/contract/entry_points.hpp"
#include "agent/contract/paths.hpp"
#include "agent/contract/spec.hpp"

namespace gpu_runner {

// Runs the worker in a child, and gives its exit status.
[[nodiscard]] int run_first_process(const HostSpec& spec, const JobPaths& paths,
                                    const ServiceAddresses& addresses, WorkerLines& lines);

}  // namespace gpu_runner
