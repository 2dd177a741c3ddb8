// The settings that the worker needs to run a job's containers. Limits are the gate's business.
#pragma once

#include <chrono>
#include <string>
#include <vector>

#include "protocol/value/value.hpp"

namespace gpu_runner::container {

// In the order of PullPolicy.
enum class Pull { always, missing, never };

struct Setup {
  // For jobs that name none; empty to run them in the sandbox.
  std::string pool_image;
  // The names in the pool's `env`, which steps in that image get too.
  std::vector<std::string> pool_variables;
  Pull pull = Pull::always;
  std::chrono::milliseconds health_timeout{};
  // Those that get the job's token where the workflow gives no credentials.
  std::vector<std::string> token_registries;
  std::string node_musl_mirror;
};

[[nodiscard]] Value encode_setup(const Setup& setup);
[[nodiscard]] Setup decode_setup(const Value& encoded);

}  // namespace gpu_runner::container
