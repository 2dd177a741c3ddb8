// Discovery as a whole is tested through the `gpus` command, in tests/integration.
#include <gmock/gmock.h>
#include <sys/stat.h>
#include <unistd.h>

#include "daemon/gpu/discovery/discover.hpp"
#include "daemon/gpu/gpu_locks.hpp"
#include "daemon/gpu/lease_access.hpp"
#include "daemon/gpu/machine.hpp"

namespace gpu_runner {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

TEST(Model, IsTheShortNameOfTheChip) {
  const std::pair<std::string_view, std::string_view> cases[] = {
      {"NVIDIA H100 80GB HBM3", "h100"},
      {"NVIDIA A100-SXM4-80GB", "a100"},
      {"Tesla V100-SXM3-32GB-H", "v100"},
      {"NVIDIA GH200 480GB", "gh200"},
      {"NVIDIA L40S", "l40s"},
      {"NVIDIA GeForce RTX 4070 Ti SUPER", "rtx4070tisuper"},
      {"NVIDIA RTX 6000 Ada Generation", "rtx6000ada"},
      {"NVIDIA TITAN V", "titanv"},
      {"GH100 [H100 SXM5 80GB]", "h100"},
      {"Aqua Vanjaram [Instinct MI300A]", "mi300a"},
      {"deon Instinct MI50 32GB", "mi50"},
      {"Vega 10 XTX [Radeon Vega Frontier Edition]", "vegafrontier"},
      {"AMD gfx1100", "gfx1100"},
      {"NVIDIA", ""},
  };
  for (const auto& [name, want] : cases) {
    EXPECT_EQ(model_of_name(name), want) << name;
  }
  EXPECT_EQ(model_family("mi300x"), "mi300");
  EXPECT_EQ(model_family("mi210"), "mi210");
  EXPECT_EQ(model_family("l40s"), "l40s");
}

Machine example(const std::string& name) {
  return discover_machine("examples/machines/" + name, {}).value();
}

TEST(LeaseEnvironment, RocmGetsHostNamesInOneVariableWhereOtherGpusShow) {
  auto machine = example("8x-mi300x.xml");
  EXPECT_EQ(lease_environment(machine, {machine.gpus[4], machine.gpus[5]}),
            (Environment{{"GPU_RUNNER_GPU_COUNT", "2"},
                         {"GPU_RUNNER_GPUS", "0000:85:00.0,0000:a6:00.0"},
                         {"ROCR_VISIBLE_DEVICES", "GPU-a3d0300c00000005,GPU-a3d0300c00000006"}}));
  machine.gpus[5].uuid.clear();
  EXPECT_EQ(lease_environment(machine, {machine.gpus[4], machine.gpus[5]})["ROCR_VISIBLE_DEVICES"],
            "4,5");
}

TEST(LeaseEnvironment, HiddenGpusRenumberTheRest) {
  const auto amd = example("8x-mi300x.xml");
  EXPECT_EQ(lease_environment(amd, {amd.gpus[4], amd.gpus[5]}, OtherGpus::hidden),
            (Environment{{"GPU_RUNNER_GPU_COUNT", "2"},
                         {"GPU_RUNNER_GPUS", "0000:85:00.0,0000:a6:00.0"}}));
  EXPECT_EQ(lease_environment(amd, {}, OtherGpus::hidden),
            (Environment{{"GPU_RUNNER_GPU_COUNT", "0"}, {"GPU_RUNNER_GPUS", ""}}));
  const auto h100 = example("8x-h100.xml");
  EXPECT_EQ(lease_environment(h100, {h100.gpus[4], h100.gpus[6]},
                              OtherGpus::hidden)["CUDA_VISIBLE_DEVICES"],
            "0,1");
  const Machine nameless{.gpus = {{.vendor = Vendor::nvidia, .index = 3}}};
  const auto nvidia = lease_environment(nameless, nameless.gpus, OtherGpus::hidden);
  EXPECT_EQ(nvidia.at("CUDA_VISIBLE_DEVICES"), "0");
  EXPECT_EQ(nvidia.at("NVIDIA_VISIBLE_DEVICES"), "3");
}

TEST(LeaseEnvironment, CudaGetsUuidsWhereOtherGpusShow) {
  const auto machine = example("8x-h100.xml");
  const std::string uuid = "GPU-10de0100-0000-4000-8000-000000000003";
  EXPECT_EQ(lease_environment(machine, {machine.gpus[2]}),
            (Environment{{"GPU_RUNNER_GPU_COUNT", "1"},
                         {"GPU_RUNNER_GPUS", "0000:3a:00.0"},
                         {"CUDA_DEVICE_ORDER", "PCI_BUS_ID"},
                         {"CUDA_VISIBLE_DEVICES", uuid},
                         {"NVIDIA_VISIBLE_DEVICES", uuid}}));
}

TEST(LeaseEnvironment, HidesTheOtherVendor) {
  const Machine mixed{.gpus = {{.vendor = Vendor::nvidia}, {.vendor = Vendor::amd}}};
  const auto nvidia = lease_environment(mixed, {mixed.gpus[0]});
  EXPECT_EQ(nvidia.at("CUDA_VISIBLE_DEVICES"), "0");
  EXPECT_EQ(nvidia.at("ROCR_VISIBLE_DEVICES"), "");
  const auto amd = lease_environment(mixed, {mixed.gpus[1]});
  EXPECT_EQ(amd.at("CUDA_VISIBLE_DEVICES"), "");
  EXPECT_EQ(amd.at("HIP_VISIBLE_DEVICES"), "0");
  EXPECT_FALSE(lease_environment(mixed, {mixed.gpus[0]}, OtherGpus::hidden)
                   .contains("ROCR_VISIBLE_DEVICES"));
  EXPECT_FALSE(lease_environment(mixed, {mixed.gpus[1]}, OtherGpus::hidden)
                   .contains("CUDA_VISIBLE_DEVICES"));
}

TEST(LeaseEnvironment, WithoutGpusShowsNoneEvenIfDiscoveryMissedSome) {
  EXPECT_EQ(lease_environment({.warnings = {"the driver hangs"}}, {}),
            (Environment{{"GPU_RUNNER_GPU_COUNT", "0"},
                         {"GPU_RUNNER_GPUS", ""},
                         {"ROCR_VISIBLE_DEVICES", ""},
                         {"CUDA_VISIBLE_DEVICES", ""},
                         {"NVIDIA_VISIBLE_DEVICES", "void"}}));
}

TEST(LeaseGroups, AreThoseThatTheNodesNeed) {
  if (::geteuid() != 0) GTEST_SKIP() << "only root can give files to other groups";
  const auto folder = TempFolder::make().value();
  Gpu gpu{.devices = {folder.path() / "missing"}};
  const std::pair<gid_t, mode_t> nodes[] = {
      {44, 0660}, {44, 0660}, {7, 0666}, {0, 0660}, {9, 0664}};
  for (const auto& [group, mode] : nodes) {
    const std::string path = folder.path() / std::to_string(gpu.devices.size());
    ASSERT_TRUE(replace_file(path, "", mode));
    ASSERT_EQ(::chown(path.c_str(), 0, group), 0);
    gpu.devices.push_back(path);
  }
  EXPECT_THAT(lease_groups({gpu}), ElementsAre(9, 44));
}

class Locks : public testing::Test {
 protected:
  TempFolder state = TempFolder::make().value();
  fs::path folder = state.path() / "gpu-locks";
  Machine machine{.simulated = true, .gpus = {{.id = "one"}, {.id = "two"}}};
  const Gpu& gpu = machine.gpus[0];
  GpuLocks locks{machine, state.path()};
};

TEST_F(Locks, LastUntilTheLastCopyIsClosed) {
  EXPECT_FALSE(locks.is_locked(gpu));
  EXPECT_FALSE(path_exists(folder));
  auto lock = locks.try_lock(gpu).value();
  ASSERT_TRUE(lock);
  Fd inherited(::dup(lock->get()));
  lock.reset();
  EXPECT_TRUE(locks.is_locked(gpu));
  EXPECT_FALSE(GpuLocks(machine, state.path()).try_lock(gpu).value());
  EXPECT_TRUE(locks.try_lock(machine.gpus[1]).value());
  inherited.reset();
  EXPECT_FALSE(locks.is_locked(gpu));
  EXPECT_TRUE(locks.try_lock(gpu).value());
}

TEST_F(Locks, FollowNoLinkAndWaitForNoPipe) {
  const auto elsewhere = TempFolder::make().value();
  fs::create_directory_symlink(elsewhere.path(), folder);
  EXPECT_THAT(locks.try_lock(gpu).error().message, HasSubstr("is not a folder"));
  fs::remove(folder);

  fs::create_directory(folder);
  fs::create_symlink(elsewhere.path() / "target", folder / "one");
  ASSERT_EQ(::mkfifo((folder / "two").c_str(), 0600), 0);
  for (const auto& each : machine.gpus) {
    EXPECT_THAT(locks.try_lock(each).error().message, HasSubstr("is not a plain file"));
    EXPECT_FALSE(locks.is_locked(each));
  }
  EXPECT_THAT(list_folder(elsewhere.path()), ElementsAre());
}

// Ends the process with the number of the first thing that went wrong.
void lock_as_a_user(const Machine& machine) {
  if (::setuid(65534) != 0) std::_Exit(1);
  const GpuLocks locks(machine, "/nonexistent");
  if (locks.try_lock(machine.gpus[0]).value()) std::_Exit(2);
  std::_Exit(locks.try_lock(machine.gpus[1]).value() ? 0 : 3);
}

TEST(LocksDeathTest, OfRealGpusAreSharedByRootAndUsers) {
  if (environment_variable("GPU_RUNNER_TEST_SANDBOX") != "1") {
    GTEST_SKIP() << "needs root inside the test sandbox: run sudo ./dev test";
  }
  const Machine machine{.gpus = {{.id = "of-root"}, {.id = "of-a-user"}}};
  const GpuLocks locks(machine, "/nonexistent");
  const mode_t mask = ::umask(077);
  const auto held = locks.try_lock(machine.gpus[0]);
  ::umask(mask);
  ASSERT_TRUE(held.value());
  EXPECT_EXIT(lock_as_a_user(machine), testing::ExitedWithCode(0), "");
  EXPECT_TRUE(path_exists("/run/lock/gpu-runner/of-a-user"));
  EXPECT_TRUE(locks.try_lock(machine.gpus[1]).value());
}

}  // namespace
}  // namespace gpu_runner
