#include <gmock/gmock.h>

#include "daemon/node/scheduler/waiting_line.hpp"

namespace gpu_runner {
namespace {

using namespace std::chrono_literals;
using testing::AnyOfArray;
using testing::Each;
using testing::ElementsAre;
using testing::IsEmpty;
using testing::Not;

constexpr std::uint64_t gibibyte = 1 << 30;

// Eight GPUs on two NUMA nodes. Core N has the CPUs N and 100 + N.
Machine two_sockets(int cores_each) {
  Machine machine;
  for (int gpu = 0; gpu < 8; ++gpu) {
    machine.gpus.push_back({.model = "m", .pci = std::to_string(gpu), .numa = gpu / 4});
  }
  machine.numa_nodes = {{0, {}, 68 * gibibyte}, {1, {}, 68 * gibibyte}};
  for (int core = 0; core < 2 * cores_each; ++core) {
    machine.numa_nodes[core / cores_each].cores.push_back({core, 100 + core});
  }
  return machine;
}

TEST(Budget, AJobGetsWholeCoresAndMemoryNearItsGpus) {
  Machine machine = two_sockets(5);
  machine.numa_nodes.push_back({2, {}, 96 * gibibyte});
  Scheduler scheduler(machine, 0, {.cpus = 4, .memory_bytes = 8 * gibibyte});
  const Allotment pair = scheduler.acquire({.gpus = 2})->slot.allotment;
  EXPECT_THAT(pair.cpus, ElementsAre(1, 2, 101, 102));
  EXPECT_NEAR(static_cast<double>(pair.memory_bytes), 32 * gibibyte, 8);
  EXPECT_THAT(pair.numa_nodes, ElementsAre(0, 2));
  const Allotment four = scheduler.acquire({.gpus = 4})->slot.allotment;
  EXPECT_THAT(four.cpus, ElementsAre(6, 7, 8, 9, 106, 107, 108, 109));
  EXPECT_THAT(four.numa_nodes, ElementsAre(1, 2));
}

TEST(Budget, AJobMayUseTheNodeOfItsGpuWhenItsCoresAreElsewhere) {
  Machine machine;
  for (int node = 0; node < 4; ++node) {
    machine.numa_nodes.push_back({node, {{node}}, 16 * gibibyte});
    machine.gpus.push_back({.model = "m", .pci = std::to_string(node), .numa = node / 2 * 2});
  }
  Scheduler scheduler(machine, 0, {.cpus = 0});
  for (int job = 0; job < 4; ++job) {
    const Allocation allocation = scheduler.acquire({.gpus = 1}).value();
    EXPECT_THAT(allocation.slot.allotment.numa_nodes,
                testing::Contains(machine.gpus[allocation.gpus.positions[0]].numa));
  }
}

// Nodes 2 to 4 are the memory of three GPUs, of which the last is someone else's. Node 5 has no
// CPUs either.
Machine with_gpu_memory_nodes() {
  Machine machine = two_sockets(2);
  machine.gpus = {{.model = "m", .pci = "0", .numa = 0, .memory_node = 2},
                  {.model = "m", .pci = "1", .numa = 1, .memory_node = 3}};
  machine.other_gpus = {{.model = "m", .pci = "2", .numa = 1, .memory_node = 4}};
  for (const int node : {2, 3, 4, 5}) {
    machine.numa_nodes.push_back({node, {}, 96 * gibibyte});
  }
  return machine;
}

TEST(Budget, AGpusOwnMemoryIsForItsJobAlone) {
  Scheduler scheduler(with_gpu_memory_nodes(), 0);
  EXPECT_THAT(scheduler.acquire({})->slot.allotment.numa_nodes, ElementsAre(0, 1, 5));
  EXPECT_THAT(scheduler.acquire({.gpus = 1})->slot.allotment.numa_nodes, ElementsAre(0, 2, 5));
  EXPECT_THAT(scheduler.acquire({.gpus = 1})->slot.allotment.numa_nodes, ElementsAre(1, 3, 5));
}

TEST(Budget, NodesThatNoCardNamesAreForMigInstancesWhereThereAreSome) {
  Machine machine = with_gpu_memory_nodes();
  machine.gpus.resize(1);
  machine.gpus[0].partition = 0;
  Scheduler scheduler(machine, 0);
  EXPECT_THAT(scheduler.acquire({})->slot.allotment.numa_nodes, ElementsAre(0, 1));
  EXPECT_THAT(scheduler.acquire({.gpus = 1})->slot.allotment.numa_nodes, ElementsAre(0, 2, 3, 5));
}

TEST(Budget, ABuildOnHalfTheNodeLeavesTheOtherHalf) {
  Scheduler scheduler(two_sockets(4), 0);
  const Allocation build = scheduler.acquire({.cpus = 7}).value();
  EXPECT_THAT(build.slot.allotment.cpus, ElementsAre(4, 5, 6, 7, 105, 106, 107));
  EXPECT_EQ(scheduler.capacity({.gpus = 1}), 4);
  EXPECT_THAT(scheduler.acquire({.gpus = 4})->slot.allotment.numa_nodes, ElementsAre(0));
  EXPECT_FALSE(scheduler.acquire({.gpus = 1}));
  EXPECT_TRUE(scheduler.acquire({})->slot.allotment.shared);
  scheduler.release(build);
  EXPECT_EQ(scheduler.capacity({.gpus = 1}), 4);
  EXPECT_EQ(scheduler.capacity({.memory_bytes = 40 * gibibyte}), 1);
}

TEST(Budget, WithFewerCoresThanGpusJobsShareThem) {
  Scheduler scheduler(two_sockets(1), 0);
  EXPECT_THAT(scheduler.acquire({})->slot.allotment.cpus, ElementsAre(0, 1, 100, 101));
  for (int gpu = 0; gpu < 8; ++gpu) {
    const Allocation allocation = scheduler.acquire({.gpus = 1}).value();
    EXPECT_THAT(allocation.slot.allotment.cpus, ElementsAre(gpu / 4, 100 + (gpu / 4)));
  }
}

TEST(Budget, AnAdoptedJobKeepsItsGpusAndCoresFromOthers) {
  const Pool half{.gpus = 4};
  const Allocation before = Scheduler(two_sockets(4), 0).acquire(half).value();
  Scheduler scheduler(two_sockets(4), 0);
  const Allocation adopted =
      scheduler.take_over(half, before.gpus.positions, before.slot.allotment.cpus);
  const Allocation other = scheduler.acquire(half).value();
  EXPECT_THAT(other.gpus.positions, Each(Not(AnyOfArray(before.gpus.positions))));
  EXPECT_THAT(other.slot.allotment.cpus, Each(Not(AnyOfArray(before.slot.allotment.cpus))));
  EXPECT_EQ(scheduler.capacity({.gpus = 1}), 0);
  scheduler.release(adopted);
  EXPECT_EQ(scheduler.acquire(half)->slot.allotment.cpus, before.slot.allotment.cpus);
}

TEST(Budget, AdoptsAJobForWhichTheNewSettingsHaveNoRoom) {
  Scheduler scheduler(two_sockets(4), 0);
  const int room = scheduler.capacity({.memory_bytes = 10 * gibibyte});
  const Allocation adopted = scheduler.take_over({.memory_bytes = 1000 * gibibyte}, {}, {0, 999});
  EXPECT_EQ(scheduler.capacity({.memory_bytes = 10 * gibibyte}), 0);
  scheduler.release(adopted);
  EXPECT_EQ(scheduler.capacity({.memory_bytes = 10 * gibibyte}), room);
}

TEST(Budget, GpusAndTheSlotAreReleasedApart) {
  Scheduler scheduler(two_sockets(4), 0);
  const Allocation whole = scheduler.acquire({.gpus = 8}).value();
  scheduler.release(whole.gpus);
  EXPECT_FALSE(scheduler.is_leased(0));
  EXPECT_EQ(scheduler.capacity({.cpus = 2}), 0);
  scheduler.release(whole.slot);

  const Allocation next = scheduler.acquire({.gpus = 8}).value();
  scheduler.release(next.slot);
  EXPECT_TRUE(scheduler.is_leased(0));
  EXPECT_GT(scheduler.capacity({.cpus = 2}), 0);
}

class Line : public testing::Test {
 protected:
  WaitingLine::Ticket join(int gpus, std::optional<std::chrono::minutes> run = {}) {
    pools[gpus].gpus = gpus;
    return line.join(pools[gpus], run ? std::optional(RunTime{*run, *run}) : std::nullopt);
  }

  WaitingLine::Ticket join(const Share& share, int gpus,
                           std::optional<std::chrono::minutes> run = {}) {
    pools[gpus].gpus = gpus;
    return line.join(pools[gpus], run ? std::optional(RunTime{*run, *run}) : std::nullopt, {},
                     share);
  }

  void pass(std::chrono::minutes time) {
    line.pass_time(now);
    line.pass_time(now += time);
  }

  Allocation start(WaitingLine::Ticket ticket) {
    Allocation allocation = line.acquire(ticket, now).value();
    line.leave(ticket);
    return allocation;
  }

  std::map<int, Pool> pools;
  WaitingLine line{Scheduler(two_sockets(4), 0)};
  WaitingLine::Time now{};
};

TEST_F(Line, OnlyAJobThatEndsInTimeGoesAheadOfALargeOne) {
  const Allocation first = start(join(1, 30min));
  const auto whole = join(8);
  const auto unknown = join(1);
  join(1, 40min);
  const auto brief = join(2, 20min);
  const auto without_gpus = join(0);
  EXPECT_THAT(line.ready(now), ElementsAre(brief, without_gpus));
  EXPECT_THAT(line.ready(now + 15min), ElementsAre(without_gpus));
  EXPECT_FALSE(line.acquire(unknown, now));
  EXPECT_EQ(line.capacity({.gpus = 1}, now), 0);
  line.release(first);
  EXPECT_THAT(line.ready(now), ElementsAre(whole, without_gpus));
}

TEST_F(Line, GpusThatTheLargeJobWillNotNeedAreUsed) {
  start(join(6, 30min));
  join(7);
  const auto spare = join(1);
  join(1);
  EXPECT_THAT(line.ready(now), ElementsAre(spare));
  EXPECT_THAT(line.ready(now + 31min), IsEmpty());
}

TEST_F(Line, TheNodeDrainsForALentGpuButNotForOneThatIsGone) {
  join(8);
  const auto small = join(1);
  line.scheduler().set_availability(3, Availability::lent);
  EXPECT_THAT(line.ready(now), IsEmpty());
  line.scheduler().set_availability(3, Availability::unavailable);
  EXPECT_THAT(line.ready(now), ElementsAre(small));
}

TEST_F(Line, GpuJobsDoNotStarveALargeBuild) {
  const Allocation first = start(join(6));
  const Pool half{.cpus = 8};
  const auto build = line.join(half, std::nullopt);
  const auto small = join(1);
  EXPECT_THAT(line.ready(now), IsEmpty());
  line.release(first);
  EXPECT_THAT(line.ready(now), ElementsAre(build, small));
}

TEST_F(Line, AShortJobBehindASweepGetsTheNextFreeGpu) {
  const Share sweep{"sweep"};
  for (const int size : {1, 2, 4, 8}) {
    SCOPED_TRACE(size);
    line = WaitingLine(Scheduler(two_sockets(4), 0));
    std::vector<Allocation> running;
    for (int leg = 0; leg < 24; ++leg) {
      const auto ticket = join(sweep, size, 30min);
      if (leg < 8 / size) running.push_back(start(ticket));
    }
    pass(1min);
    const auto brief = join({"other"}, 1);
    line.release(running.front());
    EXPECT_THAT(line.ready(now), ElementsAre(brief));
  }
}

TEST_F(Line, FreeGpusAreDividedByWeight) {
  std::map<WaitingLine::Ticket, std::string> names;
  for (const Share& share : {Share{"light", 1}, Share{"heavy", 3}}) {
    for (int leg = 0; leg < 8; ++leg) {
      names[join(share, 1)] = share.name;
    }
  }
  const auto is_heavy = [&](WaitingLine::Ticket ticket) { return names[ticket] == "heavy"; };
  EXPECT_EQ(line.ready(now).size(), 8);
  EXPECT_EQ(std::ranges::count_if(line.ready(now), is_heavy), 6);
}

TEST_F(Line, AWeekAloneOnTheNodeCostsAShareOnlyHours) {
  const Allocation alone = start(join({"old"}, 8));
  pass(24h * 7);
  line.release(alone);
  const auto old = join({"old"}, 8);
  const auto since = now;
  for (auto next = join({"new"}, 8); line.ready(now).front() != old; next = join({"new"}, 8)) {
    const Allocation turn = start(next);
    pass(10min);
    line.release(turn);
    ASSERT_LE(now - since, 2h);
  }
  EXPECT_GT(now - since, 30min);
}

TEST_F(Line, AShareThatWaitedForALongJobGetsItsTimeBack) {
  const Allocation first = start(join({"large"}, 8));
  auto next = join({"waited"}, 8);
  const auto again = join({"large"}, 8);
  pass(3h);
  line.release(first);
  const auto since = now;
  for (; line.ready(now).front() != again; next = join({"waited"}, 8)) {
    const Allocation turn = start(next);
    pass(10min);
    line.release(turn);
    ASSERT_LE(now - since, 4h);
  }
  EXPECT_GE(now - since, 3h);
}

TEST_F(Line, ALimitHoldsBackItsShareAloneAndInOrder) {
  const Share capped{"capped", 1, 4};
  const Allocation first = start(join(capped, 2));
  const auto large = join(capped, 4);
  join(capped, 1);
  const auto without_gpus = join(capped, 0);
  const auto other = join({"other"}, 4);
  EXPECT_THAT(line.ready(now), ElementsAre(without_gpus, other));
  EXPECT_EQ(line.held_back(), 2);
  EXPECT_FALSE(line.acquire(large, now));
  // A source has reserved this room without knowing the job.
  const Allocation reserved = start(join(1));
  EXPECT_FALSE(line.assign(reserved.slot.id, capped));
  line.release(reserved);
  line.release(first);
  EXPECT_THAT(line.ready(now), testing::UnorderedElementsAre(large, without_gpus, other));
}

TEST_F(Line, AJobThatLacksGpusInServiceTakesNothingOfItsLimit) {
  const Share capped{"capped", 1, 8};
  line.scheduler().set_availability(0, Availability::unavailable);
  join(capped, 8);
  const auto small = join(capped, 1);
  EXPECT_THAT(line.ready(now), ElementsAre(small));
}

TEST_F(Line, AShareThatIsFarBehindGetsTheNextLeaseOnDemand) {
  const Pool pool{.gpus = 8, .on_demand = true};
  std::vector<std::uint64_t> slots;
  for (const char* name : {"sweep", "sweep", "other"}) {
    const Load light{.gpu_part = 0.1, .cpus = 0.1, .memory_bytes = 1};
    slots.push_back(start(line.join(pool, std::nullopt, light, {name})).slot.id);
    line.set_demand(slots.back(), {.wait = GpuWait::before_step}, now);
  }
  const AllocatedGpus first = line.lease(slots[0], now).value();
  pass(1min);
  line.release(first);
  line.set_demand(slots[0], {}, now);
  EXPECT_THAT(line.ready_for_gpus(now), ElementsAre(slots[2]));
}

TEST_F(Line, AShortJobBeforeItsStepPassesASweepInsideItsSteps) {
  const Pool pool{.gpus = 4, .on_demand = true};
  const auto wait = [&](const char* share, GpuWait where) {
    const Load light{.gpu_part = 0.1, .cpus = 0.1, .memory_bytes = 1};
    const std::uint64_t slot = start(line.join(pool, std::nullopt, light, {share})).slot.id;
    line.set_demand(slot, {.wait = where}, now);
    return slot;
  };
  ASSERT_TRUE(line.lease(wait("sweep", GpuWait::inside_step), now));
  wait("sweep", GpuWait::inside_step);
  pass(1min);
  const std::uint64_t other = wait("other", GpuWait::before_step);
  EXPECT_THAT(line.ready_for_gpus(now), ElementsAre(other));
}

TEST_F(Line, AJobWithoutHistoryCountsLikeTheNodesOthers) {
  const Pool pool{.gpus = 1, .on_demand = true};
  const Load light{.gpu_part = 0.5, .cpus = 0.1, .memory_bytes = 1};
  std::vector<WaitingLine::Ticket> in_turn;
  for (int round = 0; round < 3; ++round) {
    in_turn.push_back(line.join(pool, std::nullopt, light, {"new"}));
    in_turn.push_back(line.join(pool, RunTime{2min, 2min}, light, {"known"}));
  }
  EXPECT_EQ(line.order(), in_turn);
}

TEST_F(Line, JobsOnDemandCountForTheLeasesThatTheirHistoryShows) {
  const Pool one{.gpus = 1, .on_demand = true};
  const Pool four{.gpus = 4, .on_demand = true};
  const Load light{.gpu_part = 0.25, .cpus = 0.1, .memory_bytes = 1};
  const auto join_short = [&] { return line.join(one, RunTime{4min, 4min}, light, {"short"}); };
  const auto join_long = [&] { return line.join(four, RunTime{40min, 40min}, light, {"long"}); };
  start(join_long());
  for (int job = 0; job < 39; ++job) {
    start(join_short());
  }
  const std::array waiting{join_long(), join_short(), join_short(), join_short()};
  EXPECT_THAT(line.order(), ElementsAre(waiting[1], waiting[0], waiting[2], waiting[3]));
}

TEST_F(Line, JobsWithoutGpusGoByHowManyTheirShareRuns) {
  const Allocation on_gpus = start(join({"busy"}, 8));
  pass(1h);
  const Allocation first = start(join({"sweep"}, 0));
  const auto second = join({"sweep"}, 0);
  const auto busy = join({"busy"}, 0);
  EXPECT_THAT(line.order(), ElementsAre(busy, second));
}

TEST_F(Line, TheForecastFollowsTheSharesAndStopsAtAnUnknownEnd) {
  const Allocation half = start(join({"sweep"}, 4, 30min));
  const Allocation rest = start(join({"sweep"}, 4, 50min));
  const auto next = join({"sweep"}, 4);
  const auto whole = join({"sweep"}, 8, 10min);
  const auto other = join({"other"}, 4, 5min);
  const auto starts = line.forecast(now);
  EXPECT_EQ(starts.at(other), now + 30min);
  EXPECT_EQ(starts.at(next), now + 35min);
  EXPECT_FALSE(starts.contains(whole));
}

TEST(Shares, TheFirstThatMatchesCounts) {
  const std::vector<ShareSettings> shares{
      {{"ci.example/org/*"}, 5}, {{"Org/app", "org/lib"}, 3, 4}, {{"org/*"}, 2, 0, true}};
  const auto summary = [&](const std::string& repository) {
    const Share share = share_of(shares, repository);
    return fmt::format("{} {} {}", share.name, share.weight, share.max_gpus);
  };
  EXPECT_EQ(summary("ci.example/org/app"), "ci.example/org/* 5 0");
  EXPECT_EQ(summary("github.com/org/app"), "Org/app, org/lib 3 4");
  EXPECT_EQ(summary("github.com/org/docs"), "github.com/org/docs 2 0");
  EXPECT_EQ(summary("github.com/other-org/app"), "github.com/other-org/app 1 0");
  EXPECT_EQ(summary(""), " 1 0");
}

TEST(Scheduler, TellsWhatAJobLacks) {
  Scheduler scheduler(two_sockets(4), 1);
  const Allocation plain = scheduler.acquire({}).value();
  const Allocation six = scheduler.acquire({.gpus = 6}).value();
  const auto lack = [&](const Pool& pool) { return scheduler.lack_of(pool, {}); };
  EXPECT_EQ(lack({.gpus = 2}), Lack::nothing);
  EXPECT_EQ(lack({.gpus = 4}), Lack::gpus);
  EXPECT_EQ(lack({}), Lack::cpu_jobs);
  EXPECT_EQ(lack({.gpus = 1, .cpus = 4096}), Lack::cpus);
  EXPECT_EQ(lack({.gpus = 1, .memory_bytes = std::uint64_t{1} << 50}), Lack::memory);
  EXPECT_TRUE(scheduler.holds(six.slot.id, Lack::gpus, {.gpus = 4}));
  EXPECT_FALSE(scheduler.holds(plain.slot.id, Lack::gpus, {.gpus = 4}));
  scheduler.set_availability(0, Availability::unavailable);
  EXPECT_EQ(lack({.gpus = 8}), Lack::service);
}

TEST(LeaseQueue, ExpectsALeaseWhenEnoughOthersHaveEnded) {
  const SchedulerTime now{};
  const auto waiter = [&](std::uint64_t slot, int gpus) {
    return OnDemandJob{.slot = slot,
                       .gpus = gpus,
                       .demand = {.wait = GpuWait::before_step, .holds_for = 10min},
                       .waits_since = now - 1h + slot * 1min};
  };
  const GpusOfKind gpus{.jobs = {waiter(1, 2), waiter(2, 2), waiter(3, 4)},
                        .others = {{1, now + 5min}, {2}},
                        .free = 1};
  EXPECT_EQ(expect_lease(gpus, 1, now), now + 5min);
  EXPECT_EQ(expect_lease(gpus, 2, now), now + 15min);
  EXPECT_EQ(expect_lease(gpus, 3, now), std::nullopt);
}

}  // namespace
}  // namespace gpu_runner
