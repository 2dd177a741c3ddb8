#include "daemon/app/service/signals.hpp"

#include <csignal>
#include <utility>

namespace gpu_runner::service {
namespace {

void change_mask(int how) {
  sigset_t held;
  ::sigemptyset(&held);
  for (const int signal : {SIGTERM, SIGHUP, SIGUSR2}) {
    ::sigaddset(&held, signal);
  }
  ::pthread_sigmask(how, &held, nullptr);
}

}  // namespace

void hold_signals() {
  change_mask(SIG_BLOCK);
}

Signals::Signals(const Executor& executor, std::function<void(int)> handler)
    : signals_(executor, std::move(handler), {SIGUSR2}) {
  change_mask(SIG_UNBLOCK);
}

// A late signal must not change the exit status.
Signals::~Signals() {
  hold_signals();
}

}  // namespace gpu_runner::service
