#include "agent/container/setup.hpp"

namespace gpu_runner::container {

Value encode_setup(const Setup& setup) {
  return Object{{"pool_image", setup.pool_image},
                {"pool_variables", setup.pool_variables},
                {"pull", static_cast<int>(setup.pull)},
                {"health_timeout", setup.health_timeout.count()},
                {"token_registries", setup.token_registries},
                {"node_musl_mirror", setup.node_musl_mirror}};
}

Setup decode_setup(const Value& encoded) {
  return {.pool_image = encoded["pool_image"].string(),
          .pool_variables = encoded["pool_variables"].strings(),
          .pull = static_cast<Pull>(encoded["pull"].integer()),
          .health_timeout = std::chrono::milliseconds(encoded["health_timeout"].integer()),
          .token_registries = encoded["token_registries"].strings(),
          .node_musl_mirror = encoded["node_musl_mirror"].string()};
}

}  // namespace gpu_runner::container
