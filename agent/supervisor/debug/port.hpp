// The TCP port of a session, on the host's network.
#pragma once

#include <vector>

#include "config/settings.hpp"
#include "support/fd.hpp"

namespace gpu_runner::debug {

struct Port {
  Fd listener;
  // What people connect to.
  std::string host;
  int number = 0;
};

[[nodiscard]] Result<Port> open_port(const DebugSettings& spec);

// In a random order: ssh remembers a host key for each port, and each session has a new one.
[[nodiscard]] std::vector<int> shuffled_ports(const DebugSettings& spec);

}  // namespace gpu_runner::debug
