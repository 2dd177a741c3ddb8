#include "support/size.hpp"

#include <fmt/core.h>

#include <array>

namespace gpu_runner {

std::string describe_size(std::uint64_t bytes) {
  // In TiB, a node's memory and what it has left for jobs would look the same.
  constexpr std::array units{"B", "KiB", "MiB", "GiB"};
  auto amount = static_cast<double>(bytes);
  std::size_t unit = 0;
  for (; amount >= 1024 && unit + 1 < units.size(); ++unit) {
    amount /= 1024;
  }
  return fmt::format("{:.{}f} {}", amount, unit > 0 && amount < 10 ? 1 : 0, units.at(unit));
}

}  // namespace gpu_runner
