// The few tools that coroutines on the daemon's one event loop share.
#pragma once

#include <chrono>
#include <cstddef>
#include <deque>
#include <functional>
#include <initializer_list>
#include <memory>
#include <string>

#include "protocol/async/task.hpp"
#include "support/error.hpp"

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

// Await join() before the group, or anything that its tasks refer to, goes.
class TaskGroup {
 public:
  explicit TaskGroup(Executor executor) : executor_(std::move(executor)) {}

  // As spawn().
  void start(std::string name, Task<> task);
  // Ends when fewer than `limit` tasks are running.
  Task<> wait_for_room(std::size_t limit);
  Task<> join() { return wait_for_room(1); }

 private:
  Task<> counted(Task<> task);

  Executor executor_;
  std::size_t running_ = 0;
  Notifier task_ended_;
};

// The time to the clock's next multiple of `period`, which is never zero.
[[nodiscard]] inline std::chrono::milliseconds until_tick(std::chrono::milliseconds period) {
  const auto time = std::chrono::steady_clock::now().time_since_epoch();
  return std::chrono::ceil<std::chrono::milliseconds>(period - time % period);
}

// It takes one thread at most, and none while it is empty.
class BlockingQueue {
 public:
  using Work = std::function<void()>;

  // `around` is called on that thread with each batch of work, and must run it.
  explicit BlockingQueue(std::function<void(const Work& batch)> around)
      : around_(std::move(around)) {}

  // As run_blocking(). Work that hangs holds up all that follows.
  Task<> run(Work work);
  [[nodiscard]] bool empty() const { return entries_.empty(); }

 private:
  struct Entry {
    Work work;
    std::exception_ptr thrown;
    bool done = false;
    Notifier changed;
  };

  Task<> run_batch();

  std::function<void(const Work&)> around_;
  // The coroutine of the first runs the next batch.
  std::deque<std::shared_ptr<Entry>> entries_;
};

// Runs `task`, and cancels it at its current co_await once `interrupted` answers true. That is
// asked whenever `changed` is notified, and each second. Says whether the task came to its own end;
// either way it is over. It must not be inside run_blocking() when it is cancelled.
Task<bool> run_until(Task<> task, Notifier& changed, std::function<bool()> interrupted);

template <typename T, typename Target>
Task<> store_result(Task<T> task, Target& target) {
  target = co_await std::move(task);
}

// Runs `task` on an event loop of its own.
template <typename T>
Result<T> run_to_result(Task<Result<T>> task) {
  Result<T> result = fail("it did not run");
  run_loop([&](const Executor&) { return store_result(std::move(task), result); });
  return result;
}

}  // namespace gpu_runner
