// The settings for a job's containers and their engine.
#pragma once

#include <chrono>
#include <cstdint>
#include <string>
#include <vector>

#include "protocol/value/value.hpp"

namespace gpu_runner::container {

// In the order of PullPolicy.
enum class Pull { always, missing, never };
// In the order of EngineSetting.
enum class EngineChoice { automatic, docker, podman, none };

struct Setup {
  EngineChoice engine = EngineChoice::automatic;
  // For jobs that name none; empty to run them in the sandbox.
  std::string pool_image;
  // The names in the pool's `env`, which steps in that image get too.
  std::vector<std::string> pool_variables;
  Pull pull = Pull::always;
  std::chrono::milliseconds health_timeout{};
  // Those that get the job's token where the workflow gives no credentials.
  std::vector<std::string> token_registries;
  std::string node_musl_mirror;
  // The node's, for all images that jobs have pulled.
  std::uint64_t image_budget = 0;

  // The pool's container_* settings, which docs/containers.md explains.
  bool host_socket = false;
  bool host_network = false;
  std::vector<std::string> mounts;
  // Empty for any.
  std::vector<std::string> images;
};

[[nodiscard]] Value encode_setup(const Setup& setup);
[[nodiscard]] Setup decode_setup(const Value& encoded);

}  // namespace gpu_runner::container
