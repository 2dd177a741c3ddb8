// Serves a listener's connections, each on a thread, for as long as it lives.
#pragma once

#include <sys/eventfd.h>

#include <thread>

#include "agent/common/system/connections.hpp"
#include "support/fd.hpp"

namespace gpu_runner::debug {

class Acceptor {
 public:
  Acceptor(Fd listener, std::function<void(Fd)> handle)
      : listener_(std::move(listener)),
        stop_(::eventfd(0, EFD_CLOEXEC)),
        handle_(std::move(handle)),
        thread_([this] { serve_connections(listener_, stop_, handle_); }) {}
  Acceptor(const Acceptor&) = delete;
  Acceptor& operator=(const Acceptor&) = delete;
  // Shuts the connections down, and waits for their threads.
  ~Acceptor() { ::eventfd_write(stop_.get(), 1); }

 private:
  Fd listener_;
  Fd stop_;
  std::function<void(Fd)> handle_;
  std::jthread thread_;
};

}  // namespace gpu_runner::debug
