#include "daemon/gpu/health/watch.hpp"

#include <gtest/gtest.h>

namespace gpu_runner::health {
namespace {

Availability after_reading(Watch& watch, std::vector<GpuProcess> processes) {
  watch.ward().take(0, {.gpus = {{.processes = std::move(processes)}}});
  watch.publish();
  return watch.availability(0, false);
}

void check_availability(Watch& watch) {
  const GpuProcess process{4711, "python3"};
  EXPECT_EQ(after_reading(watch, {process}), Availability::unavailable) << "a stranger's";
  {
    const auto lease = watch.ward().locks.try_lock(watch.ward().machine.gpus[0]).value();
    EXPECT_EQ(after_reading(watch, {process}), Availability::lent) << "a job's";
  }
  EXPECT_EQ(watch.availability(0, false), Availability::lent) << "not read since the lease ended";
  EXPECT_EQ(after_reading(watch, {process}), Availability::unavailable) << "it outlasted the lease";
  EXPECT_EQ(after_reading(watch, {}), Availability::available);

  watch.ward().set_stuck(0, true);
  EXPECT_EQ(after_reading(watch, {}), Availability::unavailable);
  EXPECT_TRUE(watch.is_out_of_service(0));
}

Task<> watch_one_gpu(Executor executor) {
  const auto state = TempFolder::make().value();
  const Machine machine{.simulated = true, .gpus = {{.id = "only", .pci = "0000:0a:00.0"}}};
  const Settings settings;
  Watch watch(executor, machine, settings, state.path(), [] {});
  check_availability(watch);
  co_await watch.finish();
}

TEST(Watch, ALargeJobDrainsTowardsWhatAJobHoldsButNotWhatAStrangerDoes) {
  run_loop(watch_one_gpu);
}

}  // namespace
}  // namespace gpu_runner::health
