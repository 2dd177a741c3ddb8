// The signals that direct the daemon: SIGTERM, SIGINT, SIGHUP and SIGUSR2.
#pragma once

#include <functional>

#include "daemon/loop/async.hpp"

namespace gpu_runner::service {

// Keeps them pending, also across an exec, until a Signals exists. Not SIGINT, with which a person
// ends a start that takes too long.
void hold_signals();

// Calls `handler` on the loop for each of them while it lives.
class Signals {
 public:
  Signals(const Executor& executor, std::function<void(int)> handler);
  Signals(const Signals&) = delete;
  Signals& operator=(const Signals&) = delete;
  ~Signals();

 private:
  StopSignals signals_;
};

}  // namespace gpu_runner::service
