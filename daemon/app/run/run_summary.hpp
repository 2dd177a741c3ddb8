// How `run` ends: a table for people, or the JSON document.
#pragma once

#include "daemon/app/run/run_display.hpp"

namespace gpu_runner {

// A run whose jobs were all skipped is a success.
[[nodiscard]] Outcome run_result(const RunReport& report);

[[nodiscard]] Object run_document(const RunReport& report, const JobTraces& traces,
                                  const Machine& machine);

void print_run_table(const Terminal& terminal, const RunReport& report, const JobTraces& traces);

}  // namespace gpu_runner
