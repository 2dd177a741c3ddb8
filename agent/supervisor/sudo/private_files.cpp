#include "agent/supervisor/sudo/private_files.hpp"

#include <sys/stat.h>

#include <algorithm>
#include <array>

namespace gpu_runner {
namespace {

struct Area {
  std::string_view top;
  // Bounds the search, which every job with sudo waits for.
  std::ptrdiff_t depth;
};

constexpr auto areas =
    std::to_array<Area>({{"/root", 0}, {"/etc", 3}, {"/var", 4}, {"/usr/share/polkit-1", 1}});

struct Search {
  const fs::path& base;
  const fs::path& point;
  const std::vector<fs::path>& left_out;
  std::vector<fs::path> found;

  void visit(const fs::path& path, std::ptrdiff_t depth) {
    struct stat status{};
    if (depth < 0 || ::lstat((base / path).c_str(), &status) != 0) return;
    if (S_ISREG(status.st_mode) && (status.st_mode & S_IROTH) == 0) found.push_back(path);
    if (!S_ISDIR(status.st_mode) || std::ranges::count(left_out, point / path) != 0) return;
    if ((status.st_mode & S_IXOTH) == 0) {
      if (!path.empty()) found.push_back(path);
    } else if ((status.st_mode & S_IROTH) != 0 && depth > 0) {
      for (const auto& name : list_folder(base / path)) {
        visit(path / name, depth - 1);
      }
    }
  }
};

}  // namespace

std::vector<fs::path> find_private_files(const fs::path& base, const fs::path& point,
                                         const std::vector<fs::path>& left_out) {
  Search search{base, point, left_out};
  for (const auto& [name, depth] : areas) {
    const fs::path top = name;
    if (is_within(point, top)) {
      const auto below =
          std::distance(point.begin(), point.end()) - std::distance(top.begin(), top.end());
      search.visit({}, depth - below);
    } else if (is_within(top, point)) {
      search.visit(top.lexically_relative(point), depth);
    }
  }
  return std::move(search.found);
}

}  // namespace gpu_runner
