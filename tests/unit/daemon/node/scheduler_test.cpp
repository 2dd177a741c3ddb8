#include "daemon/node/scheduler/scheduler.hpp"

#include <gmock/gmock.h>

#include <map>
#include <random>

#include "config/settings.hpp"
#include "daemon/node/scheduler/pools_in_force.hpp"

namespace gpu_runner {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using Positions = std::vector<std::size_t>;
using Words = std::vector<std::string>;

struct Card {
  std::string model;
  int numa = 0;
  int partitions = 1;
};

Machine machine_of(const std::vector<Card>& cards) {
  Machine machine;
  for (const auto& card : cards) {
    const Gpu gpu{.vendor = card.model.starts_with("mi") ? Vendor::amd : Vendor::nvidia,
                  .model = card.model,
                  .pci = std::to_string(machine.gpus.size()),
                  .numa = card.numa};
    machine.gpus.insert(machine.gpus.end(), card.partitions, gpu);
  }
  return machine;
}

// One GPU for each digit, which is its NUMA node.
Machine on_nodes(std::string_view nodes) {
  std::vector<Card> cards;
  for (const char node : nodes) {
    cards.push_back({"mi300x", node - '0'});
  }
  return machine_of(cards);
}

Words names_of(const std::vector<Pool>& pools) {
  Words names(pools.size());
  std::ranges::transform(pools, names.begin(), &Pool::name);
  return names;
}

std::string routed(const std::vector<Pool>& pools, const Words& labels) {
  const auto pool = route(pools, labels);
  return pool ? (*pool)->name : pool.error().message;
}

Positions take(Scheduler& scheduler, int gpus) {
  return scheduler.acquire({.gpus = gpus}).value_or(Allocation()).gpus.positions;
}

TEST(Pools, DefaultsDoubleUpToTheCount) {
  const auto pools = make_pools({.node = {.labels = {"rack-7"}}}, on_nodes("00001111")).value();
  EXPECT_THAT(names_of(pools),
              ElementsAre("cpu", "mi300x-1gpu", "mi300x-2gpu", "mi300x-4gpu", "mi300x-8gpu"));
  const auto architecture = testing::AnyOf("x64", "arm64");
  EXPECT_THAT(pools[1].labels,
              ElementsAre("mi300x-1gpu", "mi300-1gpu", "gpu-1", "mi300x", "mi300", "gpu", "amd",
                          "rocm", "self-hosted", "linux", architecture, "rack-7"));
  EXPECT_THAT(pools[2].labels, ElementsAre("mi300x-2gpu", "mi300-2gpu", "gpu-2", "amd", "rocm",
                                           "self-hosted", "linux", architecture, "rack-7"));
  EXPECT_THAT(names_of(make_pools({}, on_nodes("000")).value()),
              ElementsAre("cpu", "mi300x-1gpu", "mi300x-2gpu"));
  EXPECT_THAT(names_of(make_pools({}, {}).value()), ElementsAre("cpu"));
}

TEST(Pools, AJobGoesToTheSmallestWithAllItsLabels) {
  const auto pools = make_pools({}, machine_of({{"h100"}, {"h100"}, {"t4"}})).value();
  const std::pair<Words, std::string> cases[] = {
      {{"self-hosted", "Linux"}, "gpu-1"},
      {{"self-hosted", "cpu"}, "cpu"},
      {{"CUDA"}, "gpu-1"},
      {{"nvidia", "gpu-2"}, "h100-2gpu"},
      {{"rocm"}, "no pool has the label 'rocm'"},
      {{"gpu"}, "gpu-1"},
      {{"GPU", "T4"}, "t4-1gpu"},
      {{"gpu-2"}, "h100-2gpu"},
      {{"linux", "h101"}, "no pool has the label 'h101'; this node offers cpu, self-hosted"},
      {{"t4", "gpu-2"}, "no one pool has all of the labels t4, gpu-2; this node offers"},
  };
  for (const auto& [labels, want] : cases) {
    EXPECT_THAT(routed(pools, labels), testing::StartsWith(want));
  }
  EXPECT_THAT(routed(pools, {"h101"}), testing::EndsWith("did you mean 'h100'?"));
}

TEST(Pools, AVendorsLabelChoosesItsOwnGpus) {
  const auto pools = make_pools({}, machine_of({{"h100"}, {"mi300x"}})).value();
  EXPECT_EQ(routed(pools, {"gpu"}), "gpu-1");
  EXPECT_EQ(routed(pools, {"gpu", "nvidia"}), "h100-1gpu");
  EXPECT_EQ(routed(pools, {"gpu", "amd"}), "mi300x-1gpu");
}

TEST(Pools, LabelsThatSpeakOfGpusDoNotReachAPoolWithout) {
  const auto routed_without_gpus = [](const std::string& label) {
    return routed(make_pools({.node = {.labels = {label}}}, {}).value(), {label});
  };
  for (const char* label : {"NVIDIA", "cuda", "AMD", "ROCm", "GPU", "cuda-12.4", "rocm6", "amdgpu",
                            "linux.h100", "MI300X", "gfx942", "T4", "rtx4090", "2gpu"}) {
    EXPECT_THAT(routed_without_gpus(label), HasSubstr("no pool has the label"));
  }
  for (const char* label : {"amd64", "rack-a10", "no-gpu", "amd-cpu", "lab", "ship"}) {
    EXPECT_EQ(routed_without_gpus(label), "cpu");
  }
}

TEST(Pools, ConfiguredOnesReplaceTheDefaults) {
  const Settings settings{
      .pools = {{"b", {"big", "LINUX"}, 2, "MI300"}, {"a", {"big"}, 2}, {"one", {}, 1}}};
  const auto pools = make_pools(settings, on_nodes("00")).value();
  EXPECT_THAT(names_of(pools), ElementsAre("one", "b", "a"));
  EXPECT_THAT(pools[1].labels, ElementsAre("b", "big", "LINUX", "self-hosted", testing::_));
  EXPECT_EQ(routed(pools, {"big"}), "b");
  EXPECT_EQ(Scheduler(on_nodes("00"), 0).capacity(pools[1]), 1);
}

TEST(Pools, OneThatCannotFitIsRefused) {
  const auto mixed = machine_of({{"h100"}, {"h100"}, {"t4"}});
  const std::tuple<PoolSettings, Machine, std::string> cases[] = {
      {{"p", {}, 3},
       mixed,
       "'p' asks for 3 GPUs of one model, but this machine has 2 h100 and 1 t4"},
      {{"p", {}, 1, "a100"}, mixed, "asks for 1 GPU of model 'a100'"},
      {{"p", {}, 1}, {}, "this machine has no GPUs"},
  };
  for (const auto& [pool, machine, want] : cases) {
    const auto pools = make_pools({.pools = {pool}}, machine);
    ASSERT_FALSE(pools) << want;
    EXPECT_EQ(pools.error().kind, ErrorKind::bad_input);
    EXPECT_THAT(pools.error().message, HasSubstr(want));
  }
}

TEST(Scheduler, FillsTheSmallestGapOfOneNumaNode) {
  Scheduler scheduler(on_nodes("01010101"), 0);
  EXPECT_THAT(take(scheduler, 1), ElementsAre(0));
  EXPECT_THAT(take(scheduler, 2), ElementsAre(2, 4));
  EXPECT_THAT(take(scheduler, 4), ElementsAre(1, 3, 5, 7));
  EXPECT_THAT(take(scheduler, 2), ElementsAre());
  EXPECT_THAT(take(scheduler, 1), ElementsAre(6));
}

TEST(Scheduler, SpansAsFewNumaNodesAsItCan) {
  Scheduler scheduler(on_nodes("0112223333"), 0);
  EXPECT_THAT(take(scheduler, 6), ElementsAre(1, 2, 6, 7, 8, 9));
}

TEST(Scheduler, KeepsPartitionsOfOneCardTogether) {
  Scheduler scheduler(machine_of({{"m", 0, 4}, {"m", 0, 4}, {"m", 1, 4}, {"m", 1, 4}}), 0);
  EXPECT_THAT(take(scheduler, 2), ElementsAre(0, 1));
  EXPECT_THAT(take(scheduler, 3), ElementsAre(4, 5, 6));
  // Three are free on the first node, but on two cards.
  EXPECT_THAT(take(scheduler, 3), ElementsAre(8, 9, 10));
  EXPECT_THAT(take(scheduler, 2), ElementsAre(2, 3));
}

TEST(Scheduler, LimitsJobsWithoutGpus) {
  const Pool cpu;
  EXPECT_EQ(Scheduler({.cpus = 2}, 0).capacity(cpu), 4);
  EXPECT_EQ(Scheduler({.cpus = 192}, 0).capacity(cpu), 24);
  Scheduler scheduler(on_nodes("0"), 1);
  const auto first = scheduler.acquire(cpu).value();
  EXPECT_FALSE(scheduler.acquire(cpu));
  EXPECT_THAT(take(scheduler, 1), ElementsAre(0));
  scheduler.release(first);
  EXPECT_TRUE(scheduler.acquire(cpu));
}

// Drives a scheduler at random, and keeps books of its own to check it against.
class Trial {
 public:
  explicit Trial(unsigned seed) : random_(seed) {}

  void step() {
    const auto choice = below(10);
    if (choice < 5) {
      acquire(pools_[below(pools_.size())]);
    } else if (choice < 8 && !allocations_.empty()) {
      release(below(allocations_.size()));
    } else if (choice == 8 && !ended_.empty()) {
      scheduler_.release(ended_[below(ended_.size())]);
    } else {
      set_availability(below(machine_.gpus.size()), static_cast<Availability>(below(2)));
    }
  }

  void expect_nothing_lost() {
    while (!allocations_.empty()) {
      release(0);
    }
    for (std::size_t gpu = 0; gpu < machine_.gpus.size(); ++gpu) {
      set_availability(gpu, Availability::available);
    }
    EXPECT_EQ(scheduler_.capacity({.gpus = 1}), machine_.gpus.size());
    EXPECT_EQ(scheduler_.capacity({}), cpu_jobs);
  }

 private:
  static constexpr int cpu_jobs = 3;

  std::size_t below(std::size_t limit) { return random_() % limit; }

  Machine random_machine() {
    const Words models{"mi300x", "mi300a", "h100"};
    const auto kinds = 1 + below(models.size());
    const int partitions = below(3) == 0 ? 4 : 1;
    std::vector<Card> cards(1 + below(12));
    for (auto& card : cards) {
      card = {models[below(kinds)], static_cast<int>(below(4)) - 1, partitions};
    }
    return machine_of(cards);
  }

  // The most GPUs that are free for the pool in one model and, if asked, on one NUMA node.
  [[nodiscard]] int most_free(const Pool& pool, bool on_one_node) const {
    std::map<std::pair<std::string, int>, int> counts;
    int most = 0;
    for (std::size_t at = 0; at < machine_.gpus.size(); ++at) {
      const Gpu& gpu = machine_.gpus[at];
      if (leased_.contains(at) || away_.contains(at) || !takes_model(pool, gpu.model)) continue;
      most = std::max(most, ++counts[{gpu.model, on_one_node ? gpu.numa : 0}]);
    }
    return most;
  }

  void acquire(const Pool& pool) {
    const auto running = std::ranges::count_if(
        allocations_, [](const Allocation& each) { return each.gpus.positions.empty(); });
    const bool fits = pool.gpus == 0 ? running < cpu_jobs : most_free(pool, false) >= pool.gpus;
    const bool fits_on_one_node = most_free(pool, true) >= pool.gpus;
    const int capacity = scheduler_.capacity(pool);
    const auto allocation = scheduler_.acquire(pool);
    ASSERT_EQ(allocation.has_value(), fits);
    ASSERT_EQ(capacity > 0, fits);
    if (!allocation) return;
    EXPECT_EQ(scheduler_.capacity(pool), capacity - 1);
    ASSERT_EQ(allocation->gpus.positions.size(), pool.gpus);
    allocations_.push_back(*allocation);
    for (const auto at : allocation->gpus.positions) {
      EXPECT_TRUE(leased_.insert(at).second) << "GPU " << at << " is in two leases";
      EXPECT_FALSE(away_.contains(at));
    }
    const auto gpus = scheduler_.gpus_of(allocation->gpus);
    for (const auto& gpu : gpus) {
      EXPECT_TRUE(takes_model(pool, gpu.model));
      EXPECT_EQ(gpu.model, gpus[0].model);
      EXPECT_TRUE(gpu.numa == gpus[0].numa || !fits_on_one_node);
    }
  }

  void release(std::size_t which) {
    std::swap(allocations_[which], allocations_.back());
    ended_.push_back(allocations_.back());
    allocations_.pop_back();
    scheduler_.release(ended_.back());
    for (const auto at : ended_.back().gpus.positions) {
      leased_.erase(at);
    }
  }

  void set_availability(std::size_t gpu, Availability availability) {
    scheduler_.set_availability(gpu, availability);
    away_.erase(gpu);
    if (availability == Availability::unavailable) away_.insert(gpu);
  }

  std::mt19937 random_;
  Machine machine_ = random_machine();
  std::vector<Pool> pools_ = make_pools({}, machine_).value();
  Scheduler scheduler_{machine_, cpu_jobs};
  std::vector<Allocation> allocations_;
  std::vector<Allocation> ended_;
  std::set<std::size_t> leased_;
  std::set<std::size_t> away_;
};

TEST(Scheduler, NoGpuIsInTwoLeasesAndNoneIsLost) {
  for (unsigned seed = 0; seed < 200 && !HasFailure(); ++seed) {
    SCOPED_TRACE(fmt::format("seed {}", seed));
    Trial trial(seed);
    for (int step = 0; step < 300 && !HasFailure(); ++step) {
      trial.step();
    }
    trial.expect_nothing_lost();
  }
}

}  // namespace
}  // namespace gpu_runner
