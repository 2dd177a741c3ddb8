// Archives of actions that the operator has put on the node, to be used in place of a download.
#pragma once

#include "agent/common/mirrors/request.hpp"

namespace gpu_runner {

// Unpacks OWNER_REPO/COMMIT.tar.gz, from the folder that ACTIONS_RUNNER_ACTION_ARCHIVE_CACHE names,
// into ENTRY/COMMIT unless that exists. False if there is no such archive, or it is of no use.
[[nodiscard]] bool store_from_archive_cache(const FillTask& task, const std::string& commit);

}  // namespace gpu_runner
