#include "daemon/loop/async.hpp"

#include <fcntl.h>
#include <gtest/gtest.h>
#include <sys/eventfd.h>
#include <sys/socket.h>

#include <boost/asio/local/datagram_protocol.hpp>
#include <chrono>

#include "support/fd.hpp"

namespace gpu_runner {
namespace {

using namespace std::chrono_literals;

// As a socket is after the daemon has closed it, while a child that was just forked has a copy.
Fd closed_but_watched_socket(const Executor& executor) {
  using Protocol = boost::asio::local::datagram_protocol;
  Protocol::socket socket(executor, Protocol());
  return Fd(::fcntl(socket.native_handle(), F_DUPFD_CLOEXEC, 0));
}

Task<> note_when_readable(int descriptor, bool& woke) {
  co_await wait_readable(descriptor);
  woke = true;
}

Task<> wait_beside_a_stale_socket(Executor executor) {
  const Fd stale = closed_but_watched_socket(executor);
  const Fd awaited(::eventfd(0, EFD_CLOEXEC));
  bool woke = false;
  spawn(executor, "waiting", note_when_readable(awaited.get(), woke));
  co_await sleep_for(10ms);

  EXPECT_EQ(::shutdown(stale.get(), SHUT_RDWR), 0);
  co_await sleep_for(50ms);
  EXPECT_FALSE(woke);

  EXPECT_EQ(::eventfd_write(awaited.get(), 1), 0);
  for (int turn = 0; turn < 1000 && !woke; ++turn) {
    co_await sleep_for(10ms);
  }
  EXPECT_TRUE(woke);
}

TEST(WaitReadable, IsNotEndedByAnotherDescriptor) {
  run_loop(wait_beside_a_stale_socket);
}

}  // namespace
}  // namespace gpu_runner
