#include "daemon/node/disk/space.hpp"

#include <algorithm>
#include <limits>

#include "config/settings.hpp"
#include "config/values.hpp"
#include "support/text.hpp"

namespace gpu_runner {

DiskSpace measure_space(const fs::path& state_folder, const Settings& settings) {
  constexpr DiskAmount largest_default_floor{.bytes = std::int64_t{5} << 30, .inodes = 250'000};
  const DiskRoom disk = room_of(state_folder);
  // A size that is unknown limits nothing.
  const auto part = [](std::int64_t size, int one_in) {
    return size > 0 ? size / one_in : std::numeric_limits<std::int64_t>::max();
  };
  const auto setting = [](const std::string& text, std::int64_t usual) {
    return static_cast<std::int64_t>(parse_size(text).value_or(usual));
  };
  const auto floor = [&](DiskUnit unit) {
    return std::min(disk.size.*unit / 20, largest_default_floor.*unit);
  };
  const auto parked = static_cast<std::int64_t>(settings.debug.max_parked);
  return {.free = disk.free,
          .min_free = {setting(settings.disk.min_free, floor(&DiskAmount::bytes)),
                       floor(&DiskAmount::inodes)},
          .budget = {setting(settings.disk.budget, part(disk.size.bytes, 2)),
                     part(disk.size.inodes, 2)},
          .ccache_limit = setting(settings.ccache.max_size, 0),
          .max_parked = parked > 0 ? parked : disk.size.bytes / 10,
          .image_budget = static_cast<std::int64_t>(settings.node.image_budget)};
}

std::string describe_shortage(const fs::path& state_folder, const DiskSpace& space) {
  const std::string lack =
      space.free.bytes < space.min_free.bytes
          ? fmt::format(
                "{} free, less than disk.min_free ({}); free some space or lower the setting",
                describe_size(space.free.bytes), describe_size(space.min_free.bytes))
          : fmt::format("{} free inodes, and jobs need {}; delete some files", space.free.inodes,
                        space.min_free.inodes);
  return fmt::format(
      "the disk of {} has {}. `gpu-runner gc --dry-run` shows what the runner stores",
      state_folder.string(), lack);
}

}  // namespace gpu_runner
