// `selftest`: proves the node on its real GPUs.
#pragma once

#include "daemon/app/commands.hpp"

namespace gpu_runner {

// `image` is empty for no checks in a container.
Result<int> selftest_command(const Invocation& invocation, const std::string& image);

}  // namespace gpu_runner
