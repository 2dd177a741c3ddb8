#include "daemon/app/service/status_line.hpp"

#include <fmt/core.h>

#include <map>
#include <vector>

#include "support/text.hpp"

namespace gpu_runner::service {
namespace {

using Counts = std::map<std::string, int>;

Counts count_states(const Value& list) {
  Counts counts;
  for (const Value& entry : list.array()) {
    ++counts[entry["state"].string()];
  }
  return counts;
}

// Such as "GPUs: 5 free, 3 leased".
std::string describe(const char* heading, const Value& list) {
  std::vector<std::string> parts;
  for (const auto& [state, count] : count_states(list)) {
    parts.push_back(fmt::format("{} {}", count, state));
  }
  return fmt::format("{}: {}", heading, parts.empty() ? "none" : join(parts, ", "));
}

}  // namespace

std::string status_line(const Value& node) {
  std::string line =
      fmt::format("{}; {}; {}", describe("jobs", node["jobs"]), describe("GPUs", node["gpus"]),
                  describe("forges", node["forges"]));
  if (!node["drained"].is_null()) line += "; drained";
  if (!node["paused"].is_null()) line += "; paused, see 'gpu-runner status'";
  return line;
}

}  // namespace gpu_runner::service
