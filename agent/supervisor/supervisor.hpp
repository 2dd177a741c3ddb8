// The agent's main process, and the only part of it that stays root. It builds the sandbox, holds
// the job's locks, keeps its time, and answers its requests to the store. It runs no step.
#pragma once

namespace gpu_runner {

// The `agent` command, with the descriptors of spec_files.hpp. Exits when no process of the job is
// left.
[[nodiscard]] int agent_main();

}  // namespace gpu_runner
