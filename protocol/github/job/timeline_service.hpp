// Reports and finishes a job through the plan's timeline, as Enterprise Server wants it.
#pragma once

#include "protocol/github/job/services.hpp"

namespace gpu_runner {

// An address without an endpoint gets no sink, and is finished through its job request.
[[nodiscard]] JobServices open_timeline_service(const GitHubCaller& caller,
                                                const JobAddress& address, PoolAccess pool,
                                                std::string runner_name);

}  // namespace gpu_runner
