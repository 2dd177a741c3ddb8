#include "support/version.hpp"

namespace gpu_runner {

extern const char* const built_commit;

std::string_view version_commit() {
  return built_commit;
}

std::string_view version() {
  return GPU_RUNNER_VERSION;
}

}  // namespace gpu_runner
