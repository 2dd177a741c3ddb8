// Ending a coroutine that waits for the network, such as a long poll.
#pragma once

#include <functional>

#include "daemon/loop/async.hpp"
#include "support/error.hpp"

namespace gpu_runner {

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
