// A plan for people.
#pragma once

#include <vector>

#include "daemon/app/terminal.hpp"
#include "daemon/workflow/plan/plan.hpp"

namespace gpu_runner {

// The jobs of a call stand indented below it. Reasons are long and repeat, so they are footnotes.
void print_plan_table(const Terminal& terminal, const std::vector<PlannedJob>& plan);

}  // namespace gpu_runner
