#include "daemon/workflow/report.hpp"

#include <array>

namespace gpu_runner {

std::string_view to_string(JobResult result) {
  constexpr std::array names{"success", "failure", "cancelled", "skipped", "unrouted"};
  return names[static_cast<std::size_t>(result)];
}

}  // namespace gpu_runner
