// A running container, as the host's /proc shows it.
#pragma once

#include <sys/types.h>

#include <optional>
#include <string>

#include "agent/sandbox/resources.hpp"
#include "support/fd.hpp"

namespace gpu_runner::gate {

struct ContainerProcess {
  pid_t id = 0;
  Fd process;
};

// `id` is what the engine reports. Nothing if it has ended, or means another process here because
// the engine is in another pid namespace.
[[nodiscard]] std::optional<ContainerProcess> find_container_process(std::string_view container,
                                                                     pid_t id);

[[nodiscard]] bool has_ended(const Fd& process);

[[nodiscard]] bool runs_in(std::string_view container, pid_t id);

// Fails unless the container's /dev has the nodes of these GPUs and of no other. Passes if the
// runner may not look, or the container has ended.
[[nodiscard]] Result<> check_gpu_nodes(const ContainerProcess& container,
                                       const std::vector<LeasedGpu>& gpus);

}  // namespace gpu_runner::gate
