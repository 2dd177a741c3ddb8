#include "agent/worker/engine/request.hpp"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "agent/common/engine/reference.hpp"
#include "protocol/value/json.hpp"

namespace gpu_runner::engine {
namespace {

using testing::ContainsRegex;
using testing::HasSubstr;
using testing::Not;

class Request : public testing::Test {
 protected:
  Request() {
    spec_.environment = {{"CUDA_VISIBLE_DEVICES", "3,5"}, {"NCCL_MNNVL_ENABLE", "0"}};
    spec_.resources.gpus = {{"nvidia", "0000:01:00.0", "GPU-a", {"/dev/nvidia3"}},
                            {"nvidia", "0000:02:00.0", "GPU-b", {"/dev/nvidia5"}}};
  }

  // What the engine gets and the client is told, or the error.
  [[nodiscard]] std::string fitted(std::string_view body) const {
    CreateRequest request(parse_json(body, KeyCase::exact).value());
    const auto done = fit_devices(request, share_);
    if (!done) return done.error().message;
    fit_limits(request, share_);
    return to_json(Array{request.body(), request.warnings});
  }

  HostSpec spec_;
  JobShare share_{.spec = spec_, .toolkit = Toolkit::hook};
};

constexpr std::string_view all_gpus = R"({"HostConfig":{"DeviceRequests":[{"Count":-1}]}})";

TEST_F(Request, EveryWayOfAskingForGpusGivesTheJobs) {
  for (
      const std::string_view body : std::initializer_list<std::string_view>{
          all_gpus, R"({"HostConfig":{"DeviceRequests":[{"DeviceIDs":["7"]}]}})",
          R"({"HostConfig":{"DeviceRequests":[{"Driver":"cdi","DeviceIDs":["nvidia.com/gpu=all"]}]}})",
          R"({"HostConfig":{"Devices":[{"PathOnHost":"/dev/nvidia0"}]}})",
          R"({"HostConfig":{"Devices":[{"PathOnHost":"nvidia.com/gpu=all"}]}})",
          R"({"hostconfig":{"runtime":"nvidia"}})",
          R"({"Env":["NVIDIA_VISIBLE_DEVICES=all","CUDA_VISIBLE_DEVICES=3,5"]})"}) {
    SCOPED_TRACE(body);
    const std::string request = fitted(body);
    for (const char* part : {"/dev/nvidia3", "/dev/nvidia5", R"("DeviceIDs":["GPU-a","GPU-b"])",
                             "narrowed to", "NVIDIA_VISIBLE_DEVICES=GPU-a,GPU-b",
                             "CUDA_VISIBLE_DEVICES=0,1", "NCCL_MNNVL_ENABLE=0"}) {
      EXPECT_THAT(request, HasSubstr(part));
    }
    EXPECT_THAT(request, Not(ContainsRegex(R"(nvidia0|=all|Count|untime":"nvidia)")));
  }
  EXPECT_THAT(fitted("{}"), HasSubstr("NVIDIA_VISIBLE_DEVICES=void"));
  EXPECT_THAT(fitted(R"({"Labels":{"gpu-runner.gpus":"lease"}})"), HasSubstr("/dev/nvidia3"));
}

TEST_F(Request, ANumberOrUuidChoosesAmongTheJobsGpus) {
  for (const char* body : {R"({"HostConfig":{"DeviceRequests":[{"DeviceIDs":["1"]}]}})",
                           R"({"Env":["NVIDIA_VISIBLE_DEVICES=GPU-b"]})"}) {
    EXPECT_THAT(fitted(body), HasSubstr(R"("DeviceIDs":["GPU-b"])")) << body;
    EXPECT_THAT(fitted(body), HasSubstr(R"("CUDA_VISIBLE_DEVICES=0")")) << body;
    EXPECT_THAT(fitted(body), Not(HasSubstr("/dev/nvidia3"))) << body;
  }
}

TEST_F(Request, TheToolkitDecidesHowLibrariesAreAskedFor) {
  EXPECT_THAT(fitted(R"({"HostConfig":{"DeviceRequests":[{"Capabilities":[["video","gpu"]]}]}})"),
              HasSubstr(R"("Capabilities":[["gpu","video"]])"));
  share_.toolkit = Toolkit::cdi;
  EXPECT_THAT(fitted(all_gpus), HasSubstr(R"(["nvidia.com/gpu=GPU-a","nvidia.com/gpu=GPU-b"])"));
  share_.toolkit = Toolkit::none;
  EXPECT_THAT(fitted(all_gpus), HasSubstr("container toolkit; install it"));
}

TEST_F(Request, GpusAreNamedByUuidOnlyWhereAContainerSeesOthers) {
  constexpr std::string_view privileged = R"({"HostConfig":{"Privileged":true}})";
  EXPECT_THAT(fitted(privileged), HasSubstr("CUDA_VISIBLE_DEVICES=0,1"));
  share_.is_own = false;
  EXPECT_THAT(fitted(privileged), HasSubstr("CUDA_VISIBLE_DEVICES=GPU-a,GPU-b"));
  spec_.resources.gpus = {{"amd", "0000:01:00.0", "GPU-a", {}}};
  EXPECT_THAT(fitted(privileged), HasSubstr("ROCR_VISIBLE_DEVICES=GPU-a"));
  EXPECT_THAT(fitted(all_gpus), Not(HasSubstr("ROCR_VISIBLE_DEVICES")));
}

TEST(Reference, GivesAnImageOneName) {
  const Reference plain = parse_reference("ubuntu").value();
  EXPECT_EQ(plain.short_name(), "ubuntu:latest");
  EXPECT_EQ(parse_reference("index." + plain.domain + "/ubuntu")->full(), plain.full());
  EXPECT_EQ(parse_reference("Host:5000/a/b:1@sha256:ab")->full(), "host:5000/a/b@sha256:ab");
  for (const char* bad : {"", "a/../b", "a?b", "Upper", "a//b", "a:b c"}) {
    EXPECT_FALSE(parse_reference(bad)) << bad;
  }
}

}  // namespace
}  // namespace gpu_runner::engine
