// Narrows a run to the jobs and matrix legs that were asked for.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "protocol/workflow/matrix.hpp"
#include "protocol/workflow/workflow.hpp"

namespace gpu_runner {

// Removes all jobs but these and those that they need. No key keeps all.
[[nodiscard]] Result<> keep_jobs(Workflow& workflow, const std::vector<std::string>& keys);

// The positions of the legs that RunRequest::only_legs lets through.
[[nodiscard]] std::vector<std::size_t> chosen_legs(const Strategy& strategy,
                                                   const Object& only_legs);

// Null if the matrix has nothing at this path of dotted keys.
[[nodiscard]] Value matrix_value(const Value& matrix, std::string_view path);

}  // namespace gpu_runner
