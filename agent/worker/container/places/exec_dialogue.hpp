// A program in the job's container that a person talks to.
#pragma once

#include "agent/worker/job/dialogue.hpp"

namespace gpu_runner::container {

// As Place::converse(), for a command in the container's terms.
[[nodiscard]] Result<std::unique_ptr<Dialogue>> start_exec_dialogue(const fs::path& socket,
                                                                    const std::string& container,
                                                                    const Command& command,
                                                                    std::optional<Window> window);

}  // namespace gpu_runner::container
