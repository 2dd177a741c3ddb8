// The tar archives that pass through the gate. Nothing of them is written to a disk.
#pragma once

#include <functional>

#include "agent/container/gate/engine.hpp"

namespace gpu_runner::gate {

struct DockerfileSwap {
  // Where the context has the job's, and where it is to have the rewritten one.
  std::string path;
  std::string new_path;
  std::function<Answer<std::string>(std::string_view)> rewrite;
};

// Copies the build context that `client` is sending to `engine`, and adds the rewritten Dockerfile.
// After an error the engine's copy is incomplete, so it builds nothing.
[[nodiscard]] Answer<> copy_context(HttpStream& client, HttpStream& engine,
                                    const DockerfileSwap& swap);

// The content of an archive's first entry; empty if there is none.
[[nodiscard]] std::string first_file_of(std::string_view archive);

}  // namespace gpu_runner::gate
