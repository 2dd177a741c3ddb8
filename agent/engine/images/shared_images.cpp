#include "agent/engine/images/shared_images.hpp"

namespace gpu_runner::engine {

void SharedImages::prepare() {}

Result<> SharedImages::pull(Exchange& exchange) {
  TRY_ASSIGN(const auto use, engine_.use());
  return exchange.forward(engine_.socket());
}

Result<bool> SharedImages::look_up(const std::string&) {
  return false;
}

Result<> SharedImages::check_allowed(const std::string&) const {
  return {};
}

void serve_image_errand(const HostSide&, Fd) {}

}  // namespace gpu_runner::engine
