// Blocking TCP sockets on the loopback address of the calling thread's network.
#pragma once

#include "support/fd.hpp"

namespace gpu_runner {

struct LoopbackListener {
  Fd socket;
  int port = 0;
};

// Port 0 takes a free one.
[[nodiscard]] Result<LoopbackListener> listen_on_loopback(int port = 0);
[[nodiscard]] Result<Fd> connect_to_loopback(int port);

}  // namespace gpu_runner
