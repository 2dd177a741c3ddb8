// `config check` and `config show`.
#pragma once

#include "daemon/app/commands.hpp"

namespace gpu_runner {

// Reads `file`, or the default file if that is empty, in place of the invocation's settings.
Result<int> config_check_command(const Invocation& invocation, const fs::path& file);
Result<int> config_show_command(const Invocation& invocation);

}  // namespace gpu_runner
