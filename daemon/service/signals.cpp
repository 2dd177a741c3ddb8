#include "daemon/service/signals.hpp"

#include <boost/asio/signal_set.hpp>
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

struct Signals::Listener : std::enable_shared_from_this<Listener> {
  Listener(const Executor& executor, std::function<void(int)> on_signal)
      : signals(executor, SIGINT, SIGTERM, SIGHUP), handler(std::move(on_signal)) {
    signals.add(SIGUSR2);
  }

  void listen() {
    signals.async_wait([weak = weak_from_this()](boost::system::error_code error, int number) {
      const auto self = weak.lock();
      if (error || !self) return;
      self->handler(number);
      self->listen();
    });
  }

  boost::asio::signal_set signals;
  std::function<void(int)> handler;
};

Signals::Signals(const Executor& executor, std::function<void(int)> handler)
    : listener_(std::make_shared<Listener>(executor, std::move(handler))) {
  listener_->listen();
  change_mask(SIG_UNBLOCK);
}

// A late signal must not change the exit status.
Signals::~Signals() {
  hold_signals();
}

}  // namespace gpu_runner::service
