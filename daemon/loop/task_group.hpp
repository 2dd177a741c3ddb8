// Coroutines that run side by side and are awaited together.
#pragma once

#include <cstddef>
#include <string>

#include "daemon/loop/async.hpp"

namespace gpu_runner {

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

}  // namespace gpu_runner
