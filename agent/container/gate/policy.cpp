#include "agent/container/gate/policy.hpp"

namespace gpu_runner::gate {

Value encode_policy(const Policy& policy) {
  return Object{{"privileged", policy.privileged},
                {"host_socket", policy.host_socket},
                {"mounts", policy.mounts},
                {"namespaces", policy.namespaces},
                {"capabilities", policy.capabilities},
                {"images", policy.images},
                {"image_budget", policy.image_budget}};
}

Policy decode_policy(const Value& encoded) {
  return {.privileged = encoded["privileged"].boolean(),
          .host_socket = encoded["host_socket"].boolean(),
          .mounts = encoded["mounts"].strings(),
          .namespaces = encoded["namespaces"].strings(),
          .capabilities = encoded["capabilities"].strings(),
          .images = encoded["images"].strings(),
          .image_budget = static_cast<std::uint64_t>(encoded["image_budget"].integer())};
}

}  // namespace gpu_runner::gate
