#include "daemon/loop/interrupt.hpp"

#include <boost/asio/bind_cancellation_slot.hpp>
#include <boost/asio/cancellation_signal.hpp>
#include <boost/asio/co_spawn.hpp>

#include "daemon/loop/tick.hpp"

namespace gpu_runner {

namespace asio = boost::asio;

Task<bool> run_until(Task<> task, Notifier& changed, std::function<bool()> interrupted) {
  if (interrupted()) co_return false;
  const Executor executor = co_await asio::this_coro::executor;
  asio::cancellation_signal cancel;
  std::exception_ptr thrown;
  bool over = false;
  const auto on_end = [&](const std::exception_ptr& error) {
    thrown = error;
    over = true;
    changed.notify();
  };
  asio::co_spawn(executor, std::move(task), asio::bind_cancellation_slot(cancel.slot(), on_end));
  bool cancelled = false;
  while (!over) {
    co_await changed.wait_for(until_tick(std::chrono::seconds(1)));
    if (over || !(cancelled || interrupted())) continue;
    cancelled = true;
    cancel.emit(asio::cancellation_type::terminal);
  }
  if (thrown && !cancelled) std::rethrow_exception(thrown);
  co_return !thrown;
}

}  // namespace gpu_runner
