#include "daemon/loop/async.hpp"

#include <fcntl.h>
#include <poll.h>

#include <algorithm>
#include <boost/asio/bind_cancellation_slot.hpp>
#include <boost/asio/cancellation_signal.hpp>
#include <boost/asio/co_spawn.hpp>
#include <boost/asio/io_context.hpp>
#include <boost/asio/posix/stream_descriptor.hpp>
#include <boost/asio/post.hpp>
#include <boost/asio/redirect_error.hpp>
#include <boost/asio/signal_set.hpp>
#include <boost/asio/steady_timer.hpp>
#include <boost/asio/use_awaitable.hpp>
#include <exception>
#include <list>
#include <thread>
#include <vector>

#include "daemon/loop/log.hpp"

namespace gpu_runner {
namespace {

namespace asio = boost::asio;
using Timer = asio::steady_timer;

Task<> expiry_or_cancel(Timer& timer) {
  boost::system::error_code cancelled;
  co_await timer.async_wait(asio::redirect_error(asio::use_awaitable, cancelled));
}

std::jthread try_thread(const std::function<void()>& body) {
  try {
    return std::jthread(body);
  } catch (const std::system_error&) {
    return {};
  }
}

// A timer in a Notifier's list. It leaves the list also when its coroutine is destroyed unfinished.
class Waiter {
 public:
  Waiter(const Executor& executor, std::shared_ptr<std::list<Timer>> timers)
      : timers_(std::move(timers)), place_(timers_->emplace(timers_->end(), executor)) {}
  Waiter(const Waiter&) = delete;
  Waiter& operator=(const Waiter&) = delete;
  ~Waiter() { timers_->erase(place_); }

  Timer& timer() { return *place_; }

 private:
  std::shared_ptr<std::list<Timer>> timers_;
  std::list<Timer>::iterator place_;
};

}  // namespace

void run_loop(const std::function<Task<>(Executor)>& main) {
  asio::io_context loop(1);
  std::exception_ptr thrown;
  asio::co_spawn(loop, main(loop.get_executor()), [&](const std::exception_ptr& error) {
    thrown = error;
    loop.stop();
  });
  loop.run();
  if (thrown) std::rethrow_exception(thrown);
}

void spawn(const Executor& executor, std::string name, Task<> task) {
  asio::co_spawn(executor, std::move(task), [name = std::move(name)](const auto& thrown) {
    try {
      if (thrown) std::rethrow_exception(thrown);
    } catch (const std::exception& error) {
      log_error("{} ended unexpectedly: {}", name, error.what());
    }
  });
}

Task<> sleep_for(std::chrono::milliseconds duration) {
  Timer timer(co_await asio::this_coro::executor, duration);
  co_await expiry_or_cancel(timer);
}

// A thread for each call: the work is rare, and one stuck call must not hold up the others.
Task<> run_blocking(std::function<void()> work) {
  const Executor executor = co_await asio::this_coro::executor;
  Timer done(executor, Timer::time_point::max());
  std::exception_ptr thrown;
  const std::function<void()> body = [&] {
    try {
      work();
    } catch (...) {
      thrown = std::current_exception();
    }
    asio::post(executor, [&done] { done.cancel(); });
  };
  // One job can use up the machine's process ids, and the others must still be cleared up.
  std::jthread thread = try_thread(body);
  if (!thread.joinable()) log_warning("cannot start a thread; waiting for processes to end");
  while (!thread.joinable()) {
    co_await sleep_for(std::chrono::milliseconds(100));
    thread = try_thread(body);
  }
  co_await expiry_or_cancel(done);
  thread.join();
  if (thrown) std::rethrow_exception(thrown);
}

Task<> wait_readable(int fd) {
  const Executor executor = co_await asio::this_coro::executor;
  asio::posix::stream_descriptor copy(executor, ::fcntl(fd, F_DUPFD_CLOEXEC, 0));
  // The kernel keeps watching a closed copy while the original is open, so release() must come
  // before close().
  const auto unwatch = [](asio::posix::stream_descriptor* watched) { ::close(watched->release()); };
  const std::unique_ptr<asio::posix::stream_descriptor, decltype(unwatch)> guard(&copy, unwatch);
  // A socket that was closed while a forked child had a copy is still watched, and Asio gives its
  // events to whichever descriptor comes next.
  pollfd question{copy.native_handle(), POLLIN};
  for (bool is_readable = false; !is_readable;) {
    co_await copy.async_wait(asio::posix::stream_descriptor::wait_read, asio::use_awaitable);
    is_readable = ::poll(&question, 1, 0) > 0;
  }
}

struct Notifier::Waiters : std::list<Timer> {
  void wake() {
    for (Timer& timer : *this) {
      timer.cancel();
    }
    std::erase_if(followers, [](const auto& follower) { return follower.expired(); });
    for (const auto& follower : followers) {
      follower.lock()->wake();
    }
  }

  std::list<std::weak_ptr<Waiters>> followers;
};

Notifier::Notifier() : waiters_(std::make_shared<Waiters>()) {}

Notifier Notifier::follower() {
  Notifier follower;
  waiters_->followers.push_back(follower.waiters_);
  return follower;
}

void Notifier::notify() {
  waiters_->wake();
}

Task<> Notifier::wait() {
  return wait_for(std::chrono::years(100));
}

Task<> Notifier::wait_for(std::chrono::milliseconds limit) {
  const Executor executor = co_await asio::this_coro::executor;
  Waiter waiter(executor, waiters_);
  waiter.timer().expires_after(limit);
  co_await expiry_or_cancel(waiter.timer());
}

struct StopSignals::Listener : std::enable_shared_from_this<Listener> {
  Listener(const Executor& executor, std::function<void(int)> on_signal)
      : signals(executor, SIGINT, SIGTERM, SIGHUP), handler(std::move(on_signal)) {}

  void listen() {
    signals.async_wait([weak = weak_from_this()](boost::system::error_code error, int number) {
      const auto self = weak.lock();
      if (error || !self) return;
      self->handler(number);
      self->listen();
    });
  }

  asio::signal_set signals;
  std::function<void(int)> handler;
};

StopSignals::StopSignals(const Executor& executor, std::function<void(int)> handler,
                         std::initializer_list<int> also)
    : listener_(std::make_shared<Listener>(executor, std::move(handler))) {
  for (const int signal : also) {
    listener_->signals.add(signal);
  }
  listener_->listen();
}

StopSignals::~StopSignals() = default;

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

Task<> BlockingQueue::run(Work work) {
  const auto entry = std::make_shared<Entry>();
  entry->work = std::move(work);
  entries_.push_back(entry);
  while (!entry->done && entries_.front() != entry) {
    co_await entry->changed.wait();
  }
  if (!entry->done) co_await run_batch();
  if (entry->thrown) std::rethrow_exception(entry->thrown);
}

Task<> BlockingQueue::run_batch() {
  // The first of a batch waits for its last.
  constexpr std::ptrdiff_t largest = 256;
  const std::ptrdiff_t count = std::min(largest, std::ssize(entries_));
  const std::vector<std::shared_ptr<Entry>> batch(entries_.begin(), entries_.begin() + count);
  const Work run_each = [&batch] {
    for (const auto& entry : batch) {
      try {
        entry->work();
      } catch (...) {
        entry->thrown = std::current_exception();
      }
    }
  };
  const Work wrapped = [this, &run_each] { around_(run_each); };
  co_await run_blocking(wrapped);
  entries_.erase(entries_.begin(), entries_.begin() + count);
  for (const auto& entry : batch) {
    entry->done = true;
    entry->changed.notify();
  }
  if (!entries_.empty()) entries_.front()->changed.notify();
}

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
