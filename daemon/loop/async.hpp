// The few tools that coroutines on the daemon's one event loop share.
#pragma once

#include <chrono>
#include <functional>
#include <initializer_list>
#include <memory>
#include <string>

#include "protocol/async/task.hpp"

namespace gpu_runner {

// Runs `main` on a new event loop, and returns when it has ended. Its exception is passed on.
void run_loop(const std::function<Task<>(Executor)>& main);

// Starts a coroutine that nobody awaits. An exception that leaves it is logged under `name`.
void spawn(const Executor& executor, std::string name, Task<> task);

Task<> sleep_for(std::chrono::milliseconds duration);

// Runs blocking work on another thread. Its exception is passed on.
Task<> run_blocking(std::function<void()> work);

// Ends when the descriptor can be read. It stays the caller's.
Task<> wait_readable(int fd);

// Wakes the coroutines that wait at this moment. Waiters check their condition in a loop.
// Copies share their waiters.
class Notifier {
 public:
  Notifier();

  // A new one that is notified whenever this one is. Its own notify() does not reach back.
  [[nodiscard]] Notifier follower();

  void notify();
  Task<> wait();
  // Also ends after `limit`.
  Task<> wait_for(std::chrono::milliseconds limit);

 private:
  struct Waiters;
  std::shared_ptr<Waiters> waiters_;
};

// Calls `handler` on the loop for each SIGINT, SIGTERM and SIGHUP, and for `also`, while it lives.
class StopSignals {
 public:
  StopSignals(const Executor& executor, std::function<void(int)> handler,
              std::initializer_list<int> also = {});
  ~StopSignals();

 private:
  struct Listener;
  std::shared_ptr<Listener> listener_;
};

}  // namespace gpu_runner
