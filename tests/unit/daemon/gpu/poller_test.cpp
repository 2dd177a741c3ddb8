#include "daemon/gpu/health/poller.hpp"

#include <gtest/gtest.h>

namespace gpu_runner::health {
namespace {

Availability after_reading(HealthPoller& poller, std::vector<GpuProcess> processes) {
  poller.health().take(0, {.gpus = {{.processes = std::move(processes)}}});
  poller.publish();
  return poller.availability(0, false);
}

void check_availability(HealthPoller& poller) {
  const GpuProcess process{4711, "python3"};
  EXPECT_EQ(after_reading(poller, {process}), Availability::unavailable) << "a stranger's";
  {
    const auto lease = poller.health().locks.try_lock(poller.health().machine.gpus[0]).value();
    EXPECT_EQ(after_reading(poller, {process}), Availability::lent) << "a job's";
  }
  EXPECT_EQ(poller.availability(0, false), Availability::lent) << "not read since the lease ended";
  EXPECT_EQ(after_reading(poller, {process}), Availability::unavailable)
      << "it outlasted the lease";
  EXPECT_EQ(after_reading(poller, {}), Availability::available);

  poller.health().set_stuck(0, true);
  EXPECT_EQ(after_reading(poller, {}), Availability::unavailable);
  EXPECT_TRUE(poller.is_out_of_service(0));
}

Task<> poll_one_gpu(Executor executor) {
  const auto state = TempFolder::make().value();
  const Machine machine{.simulated = true, .gpus = {{.id = "only", .pci = "0000:0a:00.0"}}};
  const Settings settings;
  HealthPoller poller(executor, machine, settings, state.path(), [] {});
  check_availability(poller);
  co_await poller.finish();
}

TEST(HealthPoller, ALargeJobDrainsTowardsWhatAJobHoldsButNotWhatAStrangerDoes) {
  run_loop(poll_one_gpu);
}

}  // namespace
}  // namespace gpu_runner::health
