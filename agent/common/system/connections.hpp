// Carries bytes between sockets, also from one network namespace to another.
#pragma once

#include "support/sockets.hpp"

namespace gpu_runner::engine {

// Until `from` has ended, which `to` is then told.
void copy_stream(int from, int to);

// Both ways, until both have ended.
void relay(int one, int other);

// The network namespace of a process; empty without the right to enter it.
[[nodiscard]] Fd network_of(const Fd& process);
[[nodiscard]] Fd own_network();
[[nodiscard]] bool is_same_file(const Fd& one, const Fd& other);

struct LoopbackPort {
  const Fd& network;
  int port = 0;
};

// Makes what is sent to `from` arrive at `to`, until the process `owner` ends. Gives the port of
// `from`, which is a free one if it was 0.
[[nodiscard]] Result<int> bridge_port(LoopbackPort from, LoopbackPort to, const Fd& owner,
                                      Transport transport = Transport::tcp);

}  // namespace gpu_runner::engine
