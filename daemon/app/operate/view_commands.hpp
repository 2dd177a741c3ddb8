// The commands that show the node over time: `status --watch`, `history` and `web`.
#pragma once

#include <string>

#include "daemon/app/commands.hpp"
#include "daemon/node/history/search.hpp"

namespace gpu_runner {

struct HistoryOptions {
  history::Filter filter;
  // As typed; it becomes filter.since.
  std::string since;
};

// Ends only by a signal, or when nobody reads its output.
Result<int> watch_command(const Invocation& invocation);
Result<int> history_command(const Invocation& invocation, const HistoryOptions& options);
Result<int> web_command(const Invocation& invocation);

}  // namespace gpu_runner
