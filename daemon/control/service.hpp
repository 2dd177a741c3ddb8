// Answers the operator's commands on the control socket.
#pragma once

#include "daemon/sources/source.hpp"

namespace gpu_runner {

// The document of `status --json`, from what is known without asking a driver.
[[nodiscard]] Value describe_node(Node& node, const std::vector<std::unique_ptr<Source>>& sources);

// Never ends; it goes with the event loop, which `node` and `sources` must last as long as.
Task<> serve_control(Executor executor, Fd listener, Node& node,
                     const std::vector<std::unique_ptr<Source>>& sources);

}  // namespace gpu_runner
