#include "daemon/loop/task_group.hpp"

#include <exception>

namespace gpu_runner {

void TaskGroup::start(std::string name, Task<> task) {
  ++running_;
  spawn(executor_, std::move(name), counted(std::move(task)));
}

Task<> TaskGroup::wait_for_room(std::size_t limit) {
  while (running_ >= limit) {
    co_await task_ended_.wait();
  }
}

Task<> TaskGroup::counted(Task<> task) {
  std::exception_ptr thrown;
  try {
    co_await std::move(task);
  } catch (...) {
    thrown = std::current_exception();
  }
  --running_;
  task_ended_.notify();
  if (thrown) std::rethrow_exception(thrown);
}

}  // namespace gpu_runner
