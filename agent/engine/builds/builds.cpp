#include "agent/engine/builds/builds.hpp"

namespace gpu_runner::engine {

void Builds::prepare() {}

Result<> Builds::build(Exchange& exchange) {
  std::ignore = images_;
  TRY_ASSIGN(const auto use, engine_.use());
  return exchange.forward(engine_.socket());
}

void serve_cache_errand(const HostSide&, Fd) {}
void serve_base_images_errand(const HostSide&, Fd) {}
void keep_build_cache(const HostSide&) {}

}  // namespace gpu_runner::engine
