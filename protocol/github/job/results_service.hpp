// Reports step states to the results service, and logs and summaries to the blobs that it names.
#pragma once

#include "protocol/github/job/services.hpp"

namespace gpu_runner {

[[nodiscard]] std::shared_ptr<ReportSink> open_results_service(GitHubCaller caller,
                                                               JobAddress address);

}  // namespace gpu_runner
