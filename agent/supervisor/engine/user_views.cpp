#include "agent/supervisor/engine/user_views.hpp"

#include <sys/socket.h>
#include <sys/stat.h>

#include <array>

#include "agent/common/system/mount_table.hpp"
#include "agent/supervisor/disk/volumes.hpp"
#include "agent/supervisor/engine/confinement.hpp"
#include "protocol/http/stream.hpp"

namespace gpu_runner::engine {
namespace {

using Request = std::array<uid_t, 2>;

// Those that the job can write, as the host and the job have them.
std::vector<JobPaths::Mapping> writable_folders(const HostSpec& spec, const JobPaths& paths) {
  using enum JobPaths::Mapping::Life;
  auto folders = paths.mappings();
  std::erase_if(folders, [](const auto& each) { return each.life == borrowed_cache; });
  for (const auto& volume : spec.features.volumes) {
    if (!volume.writable || !spec.identity.writes_volumes()) continue;
    folders.push_back({volume_folder(spec, volume), volume.path, cache});
  }
  return folders;
}

fs::path place_of(const User& user, std::size_t folder) {
  return fmt::format("views/{}.{}/{}", user.uid, user.gid, folder);
}

// Lines of a uid_map that swap the job's id with `shown`, and keep the rest of its range.
std::string swapped(const HostSide& host, uid_t own, uid_t shown) {
  std::string map = fmt::format("{} {} 1\n", own, shown);
  const auto keep = [&](uid_t from, uid_t end) {
    if (from < end) map += fmt::format("{0} {0} {1}\n", from, end - from);
  };
  const uid_t end = host.first_id + id_range_size;
  if (shown != own) map += fmt::format("{} {} 1\n", shown, own);
  keep(host.first_id, shown == own ? end : shown);
  keep(shown == own ? end : shown + 1, end);
  return map;
}

Result<> show_folders(const HostSide& host, const User& user) {
  const auto is_mapped = [](uid_t id, uid_t own) { return id < id_range_size || id == own; };
  if (!is_mapped(user.uid, host.user.uid) || !is_mapped(user.gid, host.user.gid)) {
    return fail("a container's user and group must be below {}", id_range_size);
  }
  const User shown{host_id(host, host.user.uid, user.uid), host_id(host, host.user.gid, user.gid)};
  TRY_ASSIGN(const Fd swap, make_user_namespace(swapped(host, host.user.uid, shown.uid),
                                                swapped(host, host.user.gid, shown.gid)));
  const auto folders = writable_folders(host.spec, host.paths);
  for (std::size_t index = 0; index < folders.size(); ++index) {
    const auto& folder = folders[index];
    struct stat status{};
    // As in the sandbox, a folder of root's keeps its owner.
    if (::stat(folder.host.c_str(), &status) != 0 || status.st_uid == 0 || status.st_gid == 0)
      continue;
    TRY_ASSIGN(auto mount, DetachedMount::of(folder.host, MountAccess::writable));
    const bool is_mapped_now =
        folder.life == JobPaths::Mapping::Life::job
            ? mount.map_owner(swap)
            : mount.map_owner(make_owner_mapping({status.st_uid, status.st_gid}, shown));
    if (is_mapped_now) TRY(host.show(mount, place_of(user, index)));
  }
  return {};
}

}  // namespace

Result<UserView> UserView::make(const JobEngine& engine, const JobPaths& paths, const User& user) {
  TRY_ASSIGN(const Fd line, engine.ask_root(Errand::view));
  const Request request{user.uid, user.gid};
  TRY(send_all(line.get(), {reinterpret_cast<const char*>(request.data()), sizeof request}));
  TRY_ASSIGN(const std::string complaint, read_all(line.get(), mib));
  if (!complaint.empty()) return fail("{}", complaint);

  UserView view;
  const auto folders = writable_folders(engine.spec(), paths);
  TRY_ASSIGN(auto table, read_mount_table());
  std::erase_if(table, [](const MountEntry& mount) {
    return is_within(mount.point, engine_place) || mount_id_of(mount.point) != mount.id;
  });
  // The job may have moved a folder that has a mount in it, and an overlay may cover the host's
  // folder.
  for (const auto& mount : table) {
    for (std::size_t index = 0; index < folders.size(); ++index) {
      const fs::path place = engine_place / place_of(user, index);
      std::error_code missing;
      if (fs::equivalent(mount.point, place, missing)) view.folders_[mount.point] = place;
    }
  }
  // The deepest first, so that each takes along what is in it.
  for (auto mount = table.rbegin(); mount != table.rend(); ++mount) {
    const fs::path parent = mount->point.parent_path();
    if (view.find(parent) == parent) continue;
    const fs::path& point = mount->point;
    const bool has_view = view.folders_.contains(point);
    TRY_ASSIGN(const auto inner, DetachedMount::unchanged(has_view ? view.find(point) : point));
    TRY(inner.attach(view.find(parent) / point.filename()));
  }
  return view;
}

fs::path UserView::find(const fs::path& path) const {
  for (auto folder = folders_.rbegin(); folder != folders_.rend(); ++folder) {
    if (path == folder->first) return folder->second;
    if (is_within(path, folder->first))
      return folder->second / path.lexically_relative(folder->first);
  }
  return path;
}

void serve_view_errand(const HostSide& host, const Fd& line) {
  Request request{};
  if (::recv(line.get(), request.data(), sizeof request, MSG_WAITALL) != sizeof request) return;
  const auto shown = show_folders(host, {request[0], request[1]});
  if (!shown) std::ignore = send_all(line.get(), shown.error().message);
}

}  // namespace gpu_runner::engine
