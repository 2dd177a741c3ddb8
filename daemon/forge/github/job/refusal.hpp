// The report of a job that never reaches the node.
#pragma once

#include <string>

#include "daemon/forge/github/job/reporter.hpp"

namespace gpu_runner {

// `cause` becomes the job's log and its annotation. The rest is as for GitHubReporter::finish().
Task<Completion> report_refusal(GitHubReporter& reporter, fs::path state_folder, std::string cause,
                                Outcome result, Patience patience);

}  // namespace gpu_runner
