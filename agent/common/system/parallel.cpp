#include "agent/common/system/parallel.hpp"

#include <sched.h>

#include <algorithm>
#include <atomic>
#include <thread>
#include <vector>

namespace gpu_runner {

std::size_t useful_threads() {
  constexpr int most = 8;
  cpu_set_t cores;
  if (::sched_getaffinity(0, sizeof cores, &cores) != 0) return most;
  return static_cast<std::size_t>(std::clamp(CPU_COUNT(&cores), 1, most));
}

Result<> for_each_at_once(std::size_t count, std::size_t threads,
                          const std::function<Result<>(std::size_t)>& work) {
  std::atomic<std::size_t> next = 0;
  std::atomic<bool> failed = false;
  Result<> result;
  const auto take_turns = [&] {
    for (std::size_t number = next++; number < count && !failed; number = next++) {
      auto done = work(number);
      if (!done && !failed.exchange(true)) result = std::move(done);
    }
  };
  std::vector<std::jthread> helpers;
  while (helpers.size() + 1 < std::min(threads, count)) {
    helpers.emplace_back(take_turns);
  }
  take_turns();
  helpers.clear();
  return result;
}

}  // namespace gpu_runner
