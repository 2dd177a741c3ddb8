#include "agent/supervisor/kept/changes.hpp"

#include <fcntl.h>
#include <linux/openat2.h>
#include <sys/xattr.h>

#include <algorithm>

#include "support/walk.hpp"

namespace gpu_runner::kept {
namespace {

Fd reach_below(const Fd& top, const fs::path& path) {
  return open_resolving(top.get(), path.empty() ? "." : path.c_str(), O_PATH | O_NOFOLLOW,
                        RESOLVE_BENEATH | RESOLVE_NO_SYMLINKS);
}

bool is_open_folder(const Fd& file) {
  struct stat status{};
  return file && ::fstat(file.get(), &status) == 0 && S_ISDIR(status.st_mode);
}

// An overlay without root has them among the user's attributes.
bool has_mark(const fs::path& path, const std::string& mark) {
  return ::lgetxattr(path.c_str(), ("trusted.overlay." + mark).c_str(), nullptr, 0) >= 0 ||
         ::lgetxattr(path.c_str(), ("user.overlay." + mark).c_str(), nullptr, 0) >= 0;
}

// Gives each file's path from `folder` on. Nothing if that is no folder.
void walk_below(const Fd& upper, const std::string& folder,
                const std::function<void(const FoundFile&, const fs::path& inside)>& visit) {
  const Fd opened = reach_below(upper, folder);
  if (!is_open_folder(opened)) return;
  const fs::path top = path_of(opened) / ".";
  walk_tree(top, [&](const FoundFile& file) {
    visit(file, (file.folder / file.name).native().substr(top.native().size() + 1));
  });
}

}  // namespace

bool is_in_any(const std::vector<Fd>& tops, const std::string& path) {
  return std::ranges::any_of(tops, [&](const Fd& top) { return bool(reach_below(top, path)); });
}

std::set<std::string> find_rearranged(const EndedOverlay& overlay, const std::string& folder) {
  bool is_new = overlay.were_hidden;
  bool is_moved = false;
  for (fs::path above = folder; !above.empty(); above = above.parent_path()) {
    const Fd opened = reach_below(overlay.upper, above);
    is_new |= has_mark(path_of(opened) / ".", "opaque");
    is_moved |= has_mark(path_of(opened) / ".", "redirect");
  }
  std::set<std::string> keys;
  walk_below(overlay.upper, folder, [&](const FoundFile& file, const fs::path& inside) {
    const fs::path itself = path_of(file.parent) / file.name;
    // The kernel also marks a new folder that covers nothing.
    const bool may_cover = (is_new && !inside.has_parent_path()) ||
                           (S_ISDIR(file.status.st_mode) && has_mark(itself, "opaque"));
    const auto has_folder = [&](const Fd& lower) {
      return is_open_folder(reach_below(lower, folder / inside));
    };
    const bool is_deleted =
        S_ISCHR(file.status.st_mode) ||
        (!S_ISDIR(file.status.st_mode) && std::ranges::any_of(overlay.lower, has_folder));
    if (is_moved || is_deleted || has_mark(itself, "redirect") ||
        (may_cover && is_in_any(overlay.lower, folder / inside))) {
      keys.insert(folder / *inside.begin());
    }
  });
  return keys;
}

std::optional<std::int64_t> Below::birth_of(const std::string& path) const {
  struct statx status{};
  const Fd folder = reach_below(volume, path);
  if (!is_open_folder(folder)) return is_in_any(layers, path) ? std::optional(0) : std::nullopt;
  ::statx(folder.get(), "", AT_EMPTY_PATH, STATX_BTIME, &status);
  return (status.stx_btime.tv_sec * 1'000'000) + (status.stx_btime.tv_nsec / 1000);
}

Bases find_bases(const Fd& upper, const Below& below, const std::string& folder) {
  // Each job's start looks at all of them.
  constexpr std::size_t most_inner_bases = 10'000;
  Bases bases;
  if (below.layers.empty() && !below.volume) return bases;
  walk_below(upper, folder, [&](const FoundFile& file, const fs::path& inside) {
    // An entry in a layer goes only as a whole.
    const bool may_go =
        !inside.has_parent_path() || (below.volume && bases.size() < most_inner_bases);
    if (!may_go || !S_ISDIR(file.status.st_mode)) return;
    if (const auto birth = below.birth_of(folder / inside)) {
      bases[folder / inside] = {folder / *inside.begin(), *birth};
    }
  });
  return bases;
}

}  // namespace gpu_runner::kept
