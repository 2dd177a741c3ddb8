// The first process of a job. It reaps orphans, passes the keeper's signals to the worker, and ends
// every other process when the worker ends or the keeper goes.
#pragma once

#include <functional>

namespace gpu_runner {

// Runs `worker` in a child and gives its exit status.
[[nodiscard]] int run_init(const std::function<int()>& worker);

}  // namespace gpu_runner
