#include "daemon/forge/github/runners/strays.hpp"

#include <algorithm>

#include "daemon/loop/task_group.hpp"

namespace gpu_runner {

void FormerRunners::adopt(LeftJob left) {
  const StoredRunner& stored = left.assignment.runner;
  auto runner = std::ranges::find_if(
      runners_, [&](const Runner& each) { return each.identity().id == stored.identity.id; });
  if (runner == runners_.end()) {
    const Pool& pool = pools_.emplace_back(pool_for(stored, github_.queue.pools()));
    runner = runners_.emplace(runners_.end(), github_,
                              github_.caller_for(stored).value_or(github_.caller), stored.identity,
                              pool, RunnerPlan{.duty = Duty::in_set});
  }
  runner->adopt(std::move(left));
}

Task<> FormerRunners::run() {
  TaskGroup tasks(github_.executor);
  for (auto runner = runners_.begin(); runner != runners_.end();) {
    tasks.start("a runner", run_one(runner++));
  }
  co_await tasks.join();
}

bool FormerRunners::has_runner(const std::string& name) const {
  return std::ranges::any_of(runners_,
                             [&](const Runner& each) { return each.identity().name == name; });
}

Task<> FormerRunners::run_one(std::list<Runner>::iterator runner) {
  co_await runner->run();
  runners_.erase(runner);
  github_.changed.notify();
}

}  // namespace gpu_runner
