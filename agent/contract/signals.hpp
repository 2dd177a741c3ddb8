// How a job is told to stop. The supervisor sends these to the worker, and also obeys them itself
// (see job_socket.hpp).
#pragma once

#include <csignal>

namespace gpu_runner {

constexpr int cancel_signal = SIGTERM;
constexpr int shutdown_signal = SIGUSR1;
// Sent by the supervisor, which keeps the job's time.
constexpr int time_limit_signal = SIGUSR2;
// Ends every process of the job at once.
constexpr int kill_signal = SIGQUIT;

// These and SIGCHLD. They are blocked from the agent's first instruction, so none is lost.
[[nodiscard]] inline sigset_t agent_signals() {
  sigset_t signals;
  ::sigemptyset(&signals);
  for (const int signal :
       {cancel_signal, shutdown_signal, time_limit_signal, kill_signal, SIGCHLD}) {
    ::sigaddset(&signals, signal);
  }
  return signals;
}

}  // namespace gpu_runner
