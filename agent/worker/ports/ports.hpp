// Brings a port of one loopback to another: the host's to the job's, and the job's to a
// container's.
#pragma once

#include "agent/contract/spec.hpp"
#include "support/sockets.hpp"

namespace gpu_runner {

struct LoopbackPort {
  const Fd& network;
  int port = 0;
};

// Makes what is sent to `from` arrive at `to`, until the process `owner` ends. Gives the port of
// `from`, which is a free one if it was 0.
[[nodiscard]] Result<int> bridge_port(LoopbackPort from, LoopbackPort to, const Fd& owner,
                                      Transport transport = Transport::tcp);

// Passes each connection on to that port in this process's network, until `job` is readable.
void relay_host_port(const HostPort& to, const Fd& listener, const Fd& job);

}  // namespace gpu_runner
