// `--network host` for a job whose network is private.
#include "agent/container/gate/api/handlers.hpp"

namespace gpu_runner::gate {

Answer<std::string> join_private_network(Gate& /*gate*/) {
  return deny(403,
              "--network host is not possible in a pool with a private network; \"network\" in the "
              "pool's container_namespaces allows the host's own");
}

}  // namespace gpu_runner::gate
