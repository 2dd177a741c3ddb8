// Builds the image of a Docker action.
#pragma once

#include "agent/container/api/client.hpp"
#include "agent/log/job_log.hpp"

namespace gpu_runner::container {

// The context is the Dockerfile's folder.
[[nodiscard]] Result<> build_image(const Client& client, const fs::path& dockerfile,
                                   const std::string& tag, StepLog& log);

}  // namespace gpu_runner::container
