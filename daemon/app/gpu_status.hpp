// The GPUs as `status` shows them.
#pragma once

#include "daemon/node/node.hpp"

namespace gpu_runner {

[[nodiscard]] Array describe_gpus(Node& node);

}  // namespace gpu_runner
