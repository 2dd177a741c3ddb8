#include "agent/container/setup.hpp"

namespace gpu_runner::container {

Value encode_setup(const Setup& setup) {
  return Object{{"engine", static_cast<int>(setup.engine)},
                {"pool_image", setup.pool_image},
                {"pool_variables", setup.pool_variables},
                {"pull", static_cast<int>(setup.pull)},
                {"health_timeout", setup.health_timeout.count()},
                {"token_registries", setup.token_registries},
                {"node_musl_mirror", setup.node_musl_mirror},
                {"image_budget", setup.image_budget},
                {"host_socket", setup.host_socket},
                {"host_network", setup.host_network},
                {"mounts", setup.mounts},
                {"images", setup.images}};
}

Setup decode_setup(const Value& encoded) {
  return {.engine = static_cast<EngineChoice>(encoded["engine"].integer()),
          .pool_image = encoded["pool_image"].string(),
          .pool_variables = encoded["pool_variables"].strings(),
          .pull = static_cast<Pull>(encoded["pull"].integer()),
          .health_timeout = std::chrono::milliseconds(encoded["health_timeout"].integer()),
          .token_registries = encoded["token_registries"].strings(),
          .node_musl_mirror = encoded["node_musl_mirror"].string(),
          .image_budget = static_cast<std::uint64_t>(encoded["image_budget"].integer()),
          .host_socket = encoded["host_socket"].boolean(),
          .host_network = encoded["host_network"].boolean(),
          .mounts = encoded["mounts"].strings(),
          .images = encoded["images"].strings()};
}

}  // namespace gpu_runner::container
