#include "daemon/app/service/source_group.hpp"

#include <chrono>
#include <exception>
#include <utility>

#include "daemon/loop/log.hpp"

namespace gpu_runner::service {
namespace {

constexpr std::chrono::seconds time_to_leave(5);

}  // namespace

void SourceGroup::start(List sources) {
  list_ = std::move(sources);
  for (const auto& source : list_) {
    running_.start(source->status().url, keep_running(*source));
  }
}

Task<> SourceGroup::leave() {
  for (const auto& source : list_) {
    leaving_.start(source->status().url, source->leave());
  }
  spawn(co_await boost::asio::this_coro::executor, "leaving the forges", see_off());
  if (!have_left_) co_await left_.wait_for(time_to_leave);
  if (!have_left_) log_warning("a forge has not answered in time; going on without its answer");
}

// No reply from one forge may take the node away from it for good.
Task<> SourceGroup::keep_running(Source& source) {
  while (true) {
    try {
      co_await source.run();
      co_return;
    } catch (const std::exception& error) {
      log_error("{}: {}", source.status().url, error.what());
    }
    if (node_.stopping()) co_return;
    co_await sleep_for(std::chrono::seconds(5));
  }
}

Task<> SourceGroup::see_off() {
  co_await leaving_.join();
  have_left_ = true;
  left_.notify();
}

}  // namespace gpu_runner::service
