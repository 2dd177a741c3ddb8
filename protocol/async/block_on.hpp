// Waits for a coroutine, on a thread that has no event loop of its own.
#pragma once

#include <optional>

#include "protocol/async/task.hpp"

// After task.hpp, which mends Boost 1.81's missing include.
#include <boost/asio/co_spawn.hpp>
#include <boost/asio/io_context.hpp>

namespace gpu_runner {

// Returns with the task, even if it leaves timers or connections in `loop`.
template <typename T>
T block_on(boost::asio::io_context& loop, Task<T> task) {
  std::optional<T> outcome;
  boost::asio::co_spawn(loop, std::move(task), [&](const std::exception_ptr& thrown, T result) {
    if (thrown) std::rethrow_exception(thrown);
    outcome = std::move(result);
  });
  loop.restart();
  while (!outcome) {
    loop.run_one();
  }
  return std::move(*outcome);
}

}  // namespace gpu_runner
