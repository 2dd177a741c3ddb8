#include "daemon/node/allocator.hpp"

#include <gtest/gtest.h>

#include <functional>

#include "support/files.hpp"

namespace gpu_runner {
namespace {

using namespace std::chrono_literals;

Task<> note_wake_up(Notifier& source, bool& woke) {
  co_await source.wait();
  woke = true;
}

// Whether `event` wakes a source that waits.
Task<bool> wakes(Executor executor, Notifier& source, const std::function<void()>& event) {
  bool woke = false;
  TaskGroup waiting(executor);
  waiting.start("a source", note_wake_up(source, woke));
  co_await sleep_for(1ms);
  event();
  co_await sleep_for(1ms);
  const bool by_the_event = woke;
  source.notify();
  co_await waiting.join();
  co_return by_the_event;
}

Task<> give_back_in_each_way(Executor executor) {
  const auto state = TempFolder::make().value();
  const Machine machine{.simulated = true, .gpus = {{.id = "only", .pci = "0000:0a:00.0"}}};
  const Settings settings;
  const Pool pool{.name = "gpu", .gpus = 1};
  const Pool other_pool{.name = "cpu"};
  health::HealthPoller poller(executor, machine, settings, state.path(), [] {});
  const Drains drains(state.path(), [] {});
  Notifier queue;
  Notifier source = queue.follower();
  Notifier other_source = queue.follower();
  Allocator allocator(settings, poller, drains, queue, [] {});

  Reservation held;
  std::shared_ptr<Room> used;
  struct Case {
    const char* name;
    std::function<void()> event;
    bool wakes;
    int capacity;
  };
  const Case cases[] = {
      {"given back", [&] { held.give_back(); }, true, 1},
      {"destroyed", [&] { const Reservation last = std::move(held); }, true, 1},
      {"replaced", [&] { held = {}; }, true, 1},
      {"offered for another pool", [&] { used = held.use_for(other_pool); }, true, 1},
      {"after a poll without a job", [&] { held.give_back_quietly(); }, false, 1},
      {"used", [&] { used = held.use_for(pool); }, false, 0},
      {"kept, while another source wakes itself", [&] { other_source.notify(); }, false, 0},
  };
  for (const Case& each : cases) {
    used.reset();
    held = allocator.reserve(pool);
    EXPECT_TRUE(held) << each.name;
    const bool woke = co_await wakes(executor, source, each.event);
    EXPECT_EQ(woke, each.wakes) << each.name;
    EXPECT_EQ(allocator.capacity(pool), each.capacity) << each.name;
    EXPECT_EQ(poller.health().locks.is_locked(machine.gpus[0]), each.capacity == 0) << each.name;
  }
  co_await poller.finish();
}

TEST(Queue, WakesTheSourcesWhenAReservationIsGivenBack) {
  run_loop(give_back_in_each_way);
}

}  // namespace
}  // namespace gpu_runner
