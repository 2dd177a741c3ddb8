#include "support/version.hpp"

namespace gpu_runner {

std::string_view version() {
  return GPU_RUNNER_VERSION;
}

}  // namespace gpu_runner
