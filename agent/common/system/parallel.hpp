// Spreads independent pieces of work over threads.
#pragma once

#include <cstddef>
#include <functional>

#include "support/error.hpp"

namespace gpu_runner {

// The cores that this process may use, up to the number from which file systems stop gaining.
[[nodiscard]] std::size_t useful_threads();

// Calls `work` with each number below `count`, on the calling thread and up to `threads` in all.
// After an error no more work starts, and the first error is the result.
[[nodiscard]] Result<> for_each_at_once(std::size_t count, std::size_t threads,
                                        const std::function<Result<>(std::size_t)>& work);

}  // namespace gpu_runner
