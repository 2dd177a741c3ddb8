// Waits until a service is healthy. The checks are run from here, since Podman runs them only
// where it has systemd's timers.
#pragma once

#include "agent/common/engine/client.hpp"

namespace gpu_runner::container {

struct Patient {
  std::string id;
  // What the options say of its Healthcheck.
  Object options;
  Clock::time_point started;
};

// One without a check is ready at once. The error continues "The service X".
[[nodiscard]] Result<> wait_until_healthy(const Client& client, const Patient& patient,
                                          std::chrono::milliseconds limit);

}  // namespace gpu_runner::container
