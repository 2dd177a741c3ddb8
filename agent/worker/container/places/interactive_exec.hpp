// A program in the job's container that a person talks to.
#pragma once

#include "agent/worker/job/interactive.hpp"

namespace gpu_runner::container {

// As Place::converse(), for a command in the container's terms.
[[nodiscard]] Result<std::unique_ptr<Interactive>> start_interactive_exec(
    const fs::path& socket, const std::string& container, const Command& command,
    std::optional<Window> window);

}  // namespace gpu_runner::container
