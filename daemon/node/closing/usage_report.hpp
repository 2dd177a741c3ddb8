// What a job used of its CPUs, RAM and GPUs, for its log and as JSON.
#pragma once

#include "daemon/node/closing/verdict.hpp"

namespace gpu_runner::closing {

// They also tell the GPUs' errors, and of GPUs that were left idle.
[[nodiscard]] std::vector<std::string> usage_lines(const Evidence& evidence);
[[nodiscard]] Value usage_document(const Evidence& evidence);

}  // namespace gpu_runner::closing
