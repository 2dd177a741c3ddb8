#include "daemon/gpu/host_nodes.hpp"

#include <gmock/gmock.h>

namespace gpu_runner {
namespace {

using testing::ElementsAre;

TEST(HostNodes, KeepToAffinityAndCgroupLimits) {
  const auto root = TempFolder::make().value();
  const auto put = [&](const std::string& name, const std::string& text) {
    ASSERT_TRUE(make_folders((root.path() / name).parent_path()));
    ASSERT_TRUE(write_file(root.path() / name, text + "\n"));
  };
  put("proc/self/status", "Cpus_allowed_list:\t1-7\nMems_allowed_list:\t0-1");
  put("sys/devices/system/node/online", "0-1");
  for (const int node : {0, 1}) {
    const auto folder = fmt::format("sys/devices/system/node/node{}/", node);
    put(folder + "cpulist", node == 0 ? "0-1,4-5" : "2-3,6-7");
    put(folder + "meminfo", fmt::format("Node {} MemTotal:     4096 kB", node));
  }
  for (int cpu = 0; cpu < 8; ++cpu) {
    put(fmt::format("sys/devices/system/cpu/cpu{}/topology/thread_siblings_list", cpu),
        fmt::format("{},{}", cpu % 4, (cpu % 4) + 4));
  }
  auto nodes = read_host_nodes(root.path());
  EXPECT_THAT(nodes.at(0).cores, ElementsAre(Core{1, 5}, Core{4}));
  EXPECT_THAT(nodes.at(1).cores, ElementsAre(Core{2, 6}, Core{3, 7}));
  EXPECT_EQ(nodes[1].memory_bytes, 4 * mib);

  put("proc/self/cgroup", "0::/pod/runner");
  put("sys/fs/cgroup/pod/cpu.max", "350000 100000");
  put("sys/fs/cgroup/pod/memory.max", "max");
  put("sys/fs/cgroup/pod/runner/memory.max", std::to_string(2 * mib));
  nodes = read_host_nodes(root.path());
  EXPECT_THAT(cpus_of(nodes), ElementsAre(1, 5, 2, 6));
  EXPECT_EQ(nodes[1].memory_bytes, mib);
}

}  // namespace
}  // namespace gpu_runner
