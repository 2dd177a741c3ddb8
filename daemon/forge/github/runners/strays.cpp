#include "daemon/forge/github/runners/strays.hpp"

#include <algorithm>

#include "daemon/loop/task_group.hpp"

namespace gpu_runner {

void Strays::adopt(LeftJob left) {
  const StoredRunner& stored = left.assignment.runner;
  auto runner = std::ranges::find_if(
      runners_, [&](const Runner& each) { return each.identity().id == stored.identity.id; });
  if (runner == runners_.end()) {
    const Pool& pool = pools_.emplace_back(pool_for(stored, station_.queue.pools()));
    runner = runners_.emplace(runners_.end(), station_,
                              station_.caller_for(stored).value_or(station_.caller),
                              stored.identity, pool, RunnerPlan{.duty = Duty::in_set});
  }
  runner->adopt(std::move(left));
}

Task<> Strays::run() {
  TaskGroup tasks(station_.executor);
  for (auto runner = runners_.begin(); runner != runners_.end();) {
    tasks.start("a runner", employ(runner++));
  }
  co_await tasks.join();
}

bool Strays::has_runner(const std::string& name) const {
  return std::ranges::any_of(runners_,
                             [&](const Runner& each) { return each.identity().name == name; });
}

Task<> Strays::employ(std::list<Runner>::iterator runner) {
  co_await runner->run();
  runners_.erase(runner);
  station_.changed.notify();
}

}  // namespace gpu_runner
