// Adds an ended job to the history, which outlasts its folder.
#pragma once

#include "daemon/store/job_folder.hpp"
#include "protocol/journal/journal.hpp"

namespace gpu_runner::history {

// Call it before the node adds to the journal. A second call adds nothing. Only warns. Blocks.
void remember(const JobFolder& folder, const JobEnded& ending);

}  // namespace gpu_runner::history
