// What a pool lets its jobs ask of the container engine, beyond what is always allowed.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "protocol/value/value.hpp"

namespace gpu_runner::gate {

// Each field is the pool's setting container_FIELD; docs/container-policy.md explains them.
struct Policy {
  bool privileged = false;
  bool host_socket = false;
  std::vector<std::string> mounts;
  std::vector<std::string> namespaces;
  std::vector<std::string> capabilities;
  // Empty for any.
  std::vector<std::string> images;
  // The node's, for all images that jobs have pulled.
  std::uint64_t image_budget = 0;
};

[[nodiscard]] Value encode_policy(const Policy& policy);
[[nodiscard]] Policy decode_policy(const Value& encoded);

}  // namespace gpu_runner::gate
