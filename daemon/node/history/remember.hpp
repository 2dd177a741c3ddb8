// Adds an ended job to the history, which outlasts its folder.
#pragma once

#include <functional>

#include "daemon/state/job_folder.hpp"
#include "protocol/journal/journal.hpp"

namespace gpu_runner::history {

// Call it before the node adds to the journal. A second call adds nothing. Only warns. Blocks.
void remember(const JobFolder& folder, const JobEnded& ending);

// Calls `work`, and makes its many calls of remember() cheap.
void remember_many(const fs::path& state_folder, const std::function<void()>& work);

}  // namespace gpu_runner::history
