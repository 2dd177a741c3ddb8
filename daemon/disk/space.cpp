#include "daemon/disk/space.hpp"

#include <algorithm>

#include "config/settings.hpp"
#include "config/values.hpp"
#include "support/size.hpp"

namespace gpu_runner {

DiskSpace measure_space(const fs::path& state_folder, const Settings& settings) {
  constexpr std::uint64_t largest_default_floor = 5 * kib * mib;
  // On an error every size is the largest number, which limits nothing.
  std::error_code ignored;
  const fs::space_info disk = fs::space(state_folder, ignored);
  return {.free = disk.available,
          .min_free = parse_size(settings.disk.min_free)
                          .value_or(std::min(disk.capacity / 20, largest_default_floor)),
          .budget = parse_size(settings.disk.budget).value_or(disk.capacity / 2),
          .ccache_limit = parse_size(settings.ccache.max_size).value_or(0)};
}

std::string describe_shortage(const fs::path& state_folder, const DiskSpace& space) {
  return fmt::format(
      "the disk of {} has {} free, less than disk.min_free ({}); free some space or lower the "
      "setting. `gpu-runner gc --dry-run` shows what the runner stores",
      state_folder.string(), describe_size(space.free), describe_size(space.min_free));
}

}  // namespace gpu_runner
